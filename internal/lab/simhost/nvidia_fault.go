package simhost

import "errors"

func (h *Host) breakNVIDIA(string, Fault) error { return errors.ErrUnsupported }
