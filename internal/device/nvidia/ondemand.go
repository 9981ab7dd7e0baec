package nvidia

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/mig"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// Slice implements device.Slicer. MIG is on from before a GPU's first slice until after its last, unless someone else has turned it on.
func (s *session) Slice(ctx context.Context, uuid string, keep, create []device.Place) error {
	ctx, done := s.bind(ctx)
	defer done()
	defer s.lockGPU(uuid)()
	_, err := s.slice(ctx, uuid, keep, create)
	return err
}

// lockGPU keeps everything else from making or undoing a GPU's slices. It is taken before any other lock.
func (s *session) lockGPU(uuid string) (unlock func()) {
	stored, _ := s.slicing.LoadOrStore(uuid, &sync.Mutex{})
	lock := stored.(*sync.Mutex)
	lock.Lock()
	return lock.Unlock
}

// slice is Slice for a caller that has locked the GPU. It returns the GPU as it is afterwards, if there was anything to do.
func (s *session) slice(ctx context.Context, uuid string, keep, create []device.Place) (nvml.GPU, error) {
	recorded, bootID, err := s.madeOn(uuid)
	if err != nil || recorded.empty() && len(create) == 0 {
		return nvml.GPU{}, err
	}
	job := &slicing{session: s, uuid: uuid, bootID: bootID, own: recorded}
	if err = job.run(ctx, keep, create); errors.Is(err, errModePending) {
		// The mode changes only on a GPU without slices, so the reset costs no job its work.
		if resetErr := s.Reset(ctx, []*device.Function{{Address: job.gpu.Address}}); resetErr != nil {
			return job.gpu, fmt.Errorf("%w, which failed (%s)", err, resetErr.Error())
		}
		err = job.run(ctx, keep, create)
	}
	return job.gpu, err
}

// slicing is one call's work on a GPU.
type slicing struct {
	session      *session
	client       *nvml.Client
	uuid, bootID string
	// gpu is as it was last read, and own as it was last recorded.
	gpu nvml.GPU
	own made
}

func (j *slicing) run(ctx context.Context, keep, create []device.Place) (err error) {
	j.session.dividing.RLock()
	defer j.session.dividing.RUnlock()
	var giveBack func() error
	if j.client, giveBack, err = j.session.borrow(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, giveBack()) }()
	if err := j.readBack(ctx); err != nil {
		return err
	}
	// A slice that cannot be undone must not keep another claim from getting its own.
	var leftovers error
	for _, place := range j.own.Slices {
		if !slices.Contains(keep, place) {
			leftovers = errors.Join(leftovers, j.remove(ctx, place))
		}
	}
	for _, place := range create {
		if err := j.add(ctx, place); err != nil {
			return fmt.Errorf("making the slice %s: %w", place, err)
		}
	}
	switch {
	case len(create) > 0:
		return nil
	case len(j.own.Slices) > 0 || !j.own.Mode:
		return leftovers
	}
	if err := j.setMode(ctx, false); err != nil {
		return fmt.Errorf("%w: %w", device.ErrStillDivided, err)
	}
	return nil
}

// readBack reads the GPU, and strikes out of the record whatever the GPU does not have.
func (j *slicing) readBack(ctx context.Context) error {
	survey, err := j.client.Survey(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(survey.GPUs, func(gpu nvml.GPU) bool { return gpu.UUID == j.uuid && gpu.MIG != nil })
	if at < 0 {
		return errors.New("the driver cannot reach the GPU")
	}
	j.gpu = survey.GPUs[at]
	return j.record(j.own.stillOn(j.gpu, j.bootID))
}

func (j *slicing) record(own made) error {
	if err := j.session.recordMade(j.uuid, own); err != nil {
		return err
	}
	j.own = own
	return nil
}

func (j *slicing) request(place device.Place) nvml.SliceRequest {
	return nvml.SliceRequest{UUID: j.uuid, Instance: mig.Instance{Profile: place.Profile, Start: place.Start}, Resume: slices.Contains(j.own.Slices, place)}
}

func (j *slicing) remove(ctx context.Context, place device.Place) error {
	err := errors.Join(j.client.RemoveSlice(ctx, j.request(place)), j.readBack(ctx))
	switch {
	case !slices.Contains(j.own.Slices, place):
		return nil
	case err != nil:
		return fmt.Errorf("undoing the slice %s: %w", place, err)
	default:
		return fmt.Errorf("the driver accepted the end of the slice %s, but still has it", place)
	}
}

func (j *slicing) has(place device.Place) bool {
	return slices.Contains(j.own.Slices, place) && slices.ContainsFunc(j.gpu.Slices(), func(slice nvml.Slice) bool { return isAt(slice, place) })
}

// errOccupied says that the driver has no room for a slice.
var errOccupied = errors.New("another slice is in its way")

func (j *slicing) add(ctx context.Context, place device.Place) error {
	if j.has(place) {
		return nil
	}
	if j.own.Mode || !j.gpu.MIG.Enabled {
		if err := j.setMode(ctx, true); err != nil {
			return err
		}
	}
	request, before := j.request(place), j.own
	if !request.Resume {
		// Once the place is on record, a slice there counts as Riser's.
		if slices.ContainsFunc(j.gpu.MIG.Instances, func(i mig.Instance) bool { return i.Start == place.Start }) {
			return errOccupied
		}
		if err := j.record(made{BootID: j.bootID, Mode: j.own.Mode, Slices: append(slices.Clone(j.own.Slices), place)}); err != nil {
			return err
		}
	}
	occupied, err := j.client.AddSlice(ctx, request)
	if occupied {
		return errors.Join(errOccupied, j.record(before))
	}
	if err = errors.Join(err, j.readBack(ctx)); err == nil && !j.has(place) {
		return errors.New("the driver accepted it, but does not show it")
	}
	return err
}

func (j *slicing) setMode(ctx context.Context, enabled bool) error {
	if j.gpu.MIG.Enabled == enabled && j.gpu.MIG.PendingEnabled == enabled {
		return nil
	}
	if err := j.record(made{BootID: j.bootID, Mode: true, Slices: j.own.Slices}); err != nil {
		return err
	}
	j.session.noteDividing()
	defer j.session.noteDividing()
	pending, err := j.client.SetMIGMode(ctx, j.uuid, enabled)
	if err = errors.Join(err, j.readBack(ctx)); err == nil && pending {
		return errModePending
	}
	return err
}

// takeBack locks a GPU that no job holds, and undoes what is left on it from claims.
func (s *session) takeBack(ctx context.Context, f *device.Function) (unlock func(), err error) {
	if f.GPU == nil || f.GPU.OnDemand == nil {
		return func() {}, nil
	}
	unlock = s.lockGPU(f.GPU.ID)
	if _, err = s.slice(ctx, f.GPU.ID, nil, nil); f.GPU.Divided && errors.Is(err, device.ErrStillDivided) {
		err = nil // Someone else's slices keep MIG on, and f shows that.
	}
	return unlock, err
}

// readyForCheck returns what a check is to compute on, and keeps the GPU's slices as they are until finish is called.
func (s *session) readyForCheck(ctx context.Context, f *device.Function) (uuids []string, finish func(), err error) {
	unlock, err := s.takeBack(ctx, f)
	if err != nil {
		return nil, unlock, err
	}
	if uuids, err = computeUnits(f); err == nil || f.GPU == nil || f.GPU.OnDemand == nil || len(f.GPU.OnDemand.Placements) == 0 {
		return uuids, unlock, err
	}
	uuid, undo, err := s.lendSlice(ctx, f)
	return []string{uuid}, func() { undo(); unlock() }, err
}

// lendSlice makes the largest slice on a locked GPU that has MIG on and no slice, so that a check has something to compute on.
func (s *session) lendSlice(ctx context.Context, f *device.Function) (uuid string, undo func(), err error) {
	placements := f.GPU.OnDemand.Placements
	largest := []device.Place{placements[len(placements)-1].Place}
	// If this fails the slice stays on record, and is undone like any that has no claim.
	undo = func() { _, _ = s.slice(ctx, f.GPU.ID, nil, nil) }
	gpu, err := s.slice(ctx, f.GPU.ID, largest, largest)
	if err != nil {
		return "", undo, err
	}
	driver, err := s.currentDriver()
	if err != nil {
		return "", undo, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	failed, err := makeNodes(&s.ledger, driver.devRoot, []nvml.GPU{gpu})
	return gpu.Slices()[0].UUID, undo, errors.Join(err, failed[gpu.Address])
}
