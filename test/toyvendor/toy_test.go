package toyvendor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// This file is a whole vendor. Its driver keeps a GPU's state in files under driverDir, and its
// GPUs split into two halves when a pool asks for the partition DPX.

const (
	driverDir  = "/var/lib/toy/"
	driverName = "toy"
	// readyFile is what the vendor puts on a host while it serves.
	readyFile = "/run/toy/ready"

	settingShape  device.Setting = "shape"
	whole, halved                = "whole", "halved"

	faultOverheated v1alpha1.FaultCode = "Overheated"
)

func shapeFile(address string) string { return driverDir + address + "/shape" }

func alarmFile(address string) string { return driverDir + address + "/alarm" }

type toy struct{}

func (toy) Name() v1alpha1.Vendor { return "toy" }

func (toy) Traits() *device.Traits {
	return &device.Traits{PCIID: "70f0", Settings: []device.SettingSpec{{
		Name: settingShape, Action: "SetShape", Title: "the shape of", Order: device.OrderDividing, Scope: device.ScopeCard,
		Failure: v1alpha1.ReasonPartitionFailed,
	}}}
}

func (toy) Divides(request device.DivisionRequest) bool { return request.Partition != nil }

func (toy) Fits(request device.DivisionRequest, _ *device.Function) bool {
	return request.Partition != nil || request.Empty()
}

func (toy) Divide(_ []*device.Function, requests map[string][]device.DivisionRequest, _ func(*device.Function) map[device.Setting]string) map[string]device.Decision {
	decisions := map[string]device.Decision{}
	for address, list := range requests {
		decision := device.Decision{Refusals: map[int]device.Refusal{}}
		for _, request := range slices.Backward(list) {
			if request.Partition != nil && request.Partition.Compute == "DPX" {
				decision.Settings, decision.Rank = map[device.Setting]string{settingShape: halved}, request.Rank
			} else {
				decision.Refusals[request.Rank] = device.Refusal{Why: "it can only be halved. Ask for DPX"}
			}
		}
		decisions[address] = decision
	}
	return decisions
}

func (toy) Slices(_ *device.Function, settings map[device.Setting]string) device.Prediction {
	if settings[settingShape] != halved {
		return device.Prediction{}
	}
	return device.Prediction{Divided: true, Profiles: []string{"half", "half"}}
}

func (toy) Labels(v1alpha1.DriverStatus, []device.Member) map[string]string { return nil }

func (toy) Open(site device.Site) device.Session { return &session{site: site} }

type session struct {
	site    device.Site
	hostErr error
}

func (s *session) EnsureHost(_ context.Context, _ []*device.Function, goal device.HostGoal) {
	if files := s.site.Machine.Files(); goal.Use == device.UseServe {
		s.hostErr = files.WriteFile(readyFile, nil, 0o644)
	} else {
		s.hostErr = files.Remove(readyFile)
	}
}

func (s *session) Observe(_ context.Context, gpus []*device.Function, _ device.HostGoal, _ map[string][]device.Fault) device.Observation {
	found, err := device.Observation{GPUs: map[string]*device.GPU{}, Faults: map[string][]device.Fault{}}, s.hostErr
	for _, f := range gpus {
		shape, shapeErr := host.Attribute(s.site.Reader, shapeFile(f.Address))
		alarm, alarmErr := host.Attribute(s.site.Reader, alarmFile(f.Address))
		err = errors.Join(err, shapeErr, alarmErr)
		gpu := &device.GPU{GPUStatus: v1alpha1.GPUStatus{ID: f.Address, Divided: shape == halved, Settings: map[string]string{string(settingShape): shape}}}
		for half := 0; gpu.Divided && half < 2; half++ {
			gpu.Slices = append(gpu.Slices, &device.GPU{
				GPUStatus: v1alpha1.GPUStatus{ID: halfID(f.Address, half), Profile: "half"},
				Access:    device.Access{Env: map[string]string{"TOY_DEVICE": halfID(f.Address, half)}},
			})
		}
		found.GPUs[f.Address], found.Awaited = gpu, append(found.Awaited, alarmFile(f.Address))
		if alarm != "" {
			found.Faults[f.Address] = []device.Fault{{Code: faultOverheated, Detail: "it has overheated", Recovery: v1alpha1.RecoveryReset}}
		}
	}
	if found.Driver.Ready = err == nil; err != nil {
		found.Driver.Message = err.Error()
	}
	return found
}

func halfID(address string, half int) string { return fmt.Sprint("toy-", address, "-", half) }

func (s *session) Apply(_ context.Context, step device.Step) error {
	return s.site.Machine.Files().WriteFile(shapeFile(step.Function.Address), []byte(step.Value), 0o644)
}

func (s *session) Reset(_ context.Context, gpus []*device.Function) error {
	files := s.site.Machine.Files()
	return errors.Join(files.WriteFile(shapeFile(gpus[0].Address), []byte(whole), 0o644), files.Remove(alarmFile(gpus[0].Address)))
}

// Check has nothing to add to what Observe reads.
func (*session) Check(context.Context, *device.Function) error { return nil }

// Release has nothing to let go of.
func (*session) Release(...string) (resume func()) { return func() {} }

func (*session) Measure(context.Context, *device.Function) (device.Readings, error) {
	return device.Readings{}, nil
}

func (*session) Close() error { return nil }
