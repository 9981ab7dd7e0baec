package model

import "slices"

// Tested returns, in order, the addresses of the GPUs whose repair has come to the pod of health.test.
func (s State) Tested() (addresses []string) {
	for address, record := range s.Devices {
		if record.Repair != nil && record.Repair.Attempt.Stage == StageTest {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return addresses
}
