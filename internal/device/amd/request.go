package amd

import (
	"encoding/json"
	"maps"

	"riser.io/riser/internal/host"
)

// requestFile has the memory mode, by address, that each GPU's driver has been asked for and has yet to
// take. The driver neither shows such a request nor takes it back. A reboot ends it, and removes the file.
const requestFile = "/var/run/riser/amdgpu-memory-request"

func requests(r host.Reader) map[string]string {
	modes := map[string]string{}
	_ = json.Unmarshal([]byte(host.Text(r, requestFile)), &modes) // Without a sound file, no request is known.
	return modes
}

// noteRequest records the mode that some GPUs are asked for, or with "" that no request is left.
func noteRequest(m host.Machine, addresses []string, mode string) error {
	modes := requests(m)
	for _, address := range addresses {
		modes[address] = mode
	}
	maps.DeleteFunc(modes, func(_, mode string) bool { return mode == "" })
	if len(modes) == 0 {
		return m.Files().Remove(requestFile)
	}
	data, _ := json.Marshal(modes) // Plain data always encodes.
	return m.Files().WriteFile(requestFile, data, 0o644)
}

// forgetMetRequests drops the requests that a later bind, or someone else's reload, has carried out.
func forgetMetRequests(m host.Machine) {
	for address, mode := range requests(m) {
		if now, err := readModes(m, address); err == nil && now.memory == mode {
			_ = noteRequest(m, []string{address}, "") // The next scan tries again.
		}
	}
}

// requestPending reports whether the next reload would take a GPU out of the memory mode that it is in.
func requestPending(r host.Reader, address, memory string) bool {
	requested := requests(r)[address]
	return requested != "" && requested != memory
}
