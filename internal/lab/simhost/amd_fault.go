package simhost

import "errors"

func (h *Host) breakAMD(string, Fault) error { return errors.ErrUnsupported }
