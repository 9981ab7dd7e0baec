package simhost

import "errors"

func (h *Host) breakLink(string, Fault) error { return errors.ErrUnsupported }
