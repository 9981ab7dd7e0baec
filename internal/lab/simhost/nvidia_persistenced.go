package simhost

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"syscall"
)

// Persistenced is nvidia-persistenced, started with --persistence-mode. It keeps each GPU open that the
// driver had when it started, knows no other GPU, and takes requests by ONC RPC on its socket.
type Persistenced struct {
	*Process
	socket   string
	listener net.Listener
	// gpus has the GPUs that it knows, by address, each with the file that it has open or "".
	gpus map[string]string
}

// StartPersistenced starts the daemon of the driver that is installed with a layout, in a pod's cgroup
// unless podUID is empty. The caller must stop it.
func (h *Host) StartPersistenced(layout NVIDIALayout, podUID string) (_ *Persistenced, err error) {
	root, _, _ := layout.dirs()
	d := &Persistenced{socket: path.Join(root, "/run/nvidia-persistenced/socket")}
	if d.listener, err = h.files.Listen(d.socket); err != nil {
		return nil, err
	}
	if d.Process, d.gpus, err = h.startNVIDIADaemon("nvidia-persiste", podUID); err != nil {
		return nil, errors.Join(err, d.listener.Close())
	}
	go d.serve()
	return d, nil
}

const fabricManager = "nv-fabricmanage"

// StartFabricManager starts a process that keeps each GPU on the driver open until it exits.
func (h *Host) StartFabricManager(podUID string) (*Process, error) {
	p, _, err := h.startNVIDIADaemon(fabricManager, podUID)
	return p, err
}

// startNVIDIADaemon starts a process that opens every GPU on the driver, and returns their files by address.
func (h *Host) startNVIDIADaemon(name, podUID string) (*Process, map[string]string, error) {
	p, files := &Process{Name: name, PodUID: podUID, Daemon: true, host: h}, map[string]string{}
	return p, files, h.update(func(k *kernel) error {
		for _, f := range k.nvidiaGPUs() {
			for _, file := range k.nvidiaFiles(f) {
				files[f.Address], p.files = file, append(p.files, file)
			}
		}
		if len(files) == 0 {
			return fmt.Errorf("%s finds no GPU: %w", name, syscall.ENODEV)
		}
		k.spawn(p)
		return nil
	})
}

// Stop ends the daemon, which removes its socket.
func (d *Persistenced) Stop() error {
	return errors.Join(d.listener.Close(), d.host.files.Remove(d.socket), d.Exit())
}

func (d *Persistenced) serve() {
	for {
		connection, err := d.listener.Accept()
		if err != nil {
			return
		}
		_ = d.answer(connection) // A caller that has sent nonsense, or has gone, gets no answer.
		_ = connection.Close()
	}
}

// answer serves one call that has no credentials.
func (d *Persistenced) answer(connection net.Conn) error {
	const lastFragment, program, setMode, getMode = 1 << 31, 35006, 1, 2
	var mark uint32
	if err := binary.Read(connection, binary.BigEndian, &mark); err != nil || mark < lastFragment+14*4 || mark > lastFragment+15*4 {
		return errors.Join(err, errors.ErrUnsupported)
	}
	words := make([]uint32, (mark-lastFragment)/4)
	if err := binary.Read(connection, binary.BigEndian, words); err != nil {
		return err
	}
	procedure, arguments := words[5], words[10:]
	known := procedure == setMode && len(arguments) == 5 || procedure == getMode && len(arguments) == 4
	if !known || !slices.Equal(words[1:5], []uint32{0, 2, program, 1}) {
		return errors.ErrUnsupported
	}
	reply := []uint32{words[0], 1, 0, 0, 0, 0}
	err := d.update(func(k *kernel) error {
		reply = append(reply, d.call(k, fmt.Sprintf("%04x:%02x:%02x.0", arguments[0], arguments[1], arguments[2]), arguments[4:])...)
		return nil
	})
	if err != nil {
		return err
	}
	return binary.Write(connection, binary.BigEndian, slices.Insert(reply, 0, lastFragment+uint32(4*len(reply))))
}

// call sets a GPU's mode or, given none, returns it after the status.
func (d *Persistenced) call(k *kernel, address string, mode []uint32) []uint32 {
	const success, notFound, driverError = 0, 2, 3
	file, known := d.gpus[address]
	open := file != ""
	switch {
	case !known:
		return []uint32{notFound}
	case len(mode) == 0 && open:
		return []uint32{success, 1}
	case len(mode) == 0:
		return []uint32{success, 0}
	case mode[0] == 0:
		d.gpus[address], d.files = "", slices.DeleteFunc(d.files, func(other string) bool { return other == file })
	case k.functions[address].bound != nvidiaDriver:
		return []uint32{driverError}
	case !open:
		d.gpus[address] = k.nvidiaFiles(k.functions[address])[0]
		d.files = append(d.files, d.gpus[address])
	}
	return []uint32{success}
}
