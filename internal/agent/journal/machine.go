package journal

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// Machine tells one machine from another. /etc/machine-id would not, as disk images often hold it.
type Machine struct {
	// UUID is the firmware's, if it has one of its own.
	UUID     string `json:"uuid,omitempty"`
	NodeName string `json:"nodeName"`
}

// placeholderUUIDs are those that some boards' makers leave in every unit.
var placeholderUUIDs = []string{
	"00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff",
	"03000200-0400-0500-0006-000700080009", "00020003-0004-0005-0006-000700080009",
}

// Identify returns the identity of the machine that has joined as this Node.
func Identify(r host.Reader, nodeName string) Machine {
	uuid, _ := host.Attribute(r, "/sys/class/dmi/id/product_uuid") // The name serves without it.
	if uuid = strings.ToLower(uuid); slices.Contains(placeholderUUIDs, uuid) {
		uuid = ""
	}
	return Machine{UUID: uuid, NodeName: nodeName}
}

// Origin says whose a journal is.
type Origin int

// The origins.
const (
	// Own is a journal of this machine.
	Own Origin = iota
	// Foreign is one that came from another, as with a disk image.
	Foreign
	// Undecided is one without an identity, of which only the DeviceNode can tell.
	Undecided
)

// Origin says whether the journal was written on this machine, whose DeviceNode may be nil.
func (j *Journal) Origin(this Machine, bootID string, node *v1alpha1.DeviceNode) Origin {
	var own bool
	switch {
	case j.Spec == nil || j.mentionsBoot(bootID):
		own = true
	case j.Machine.UUID != "" && this.UUID != "":
		own = j.Machine.UUID == this.UUID
	case j.Machine.NodeName != "":
		own = j.Machine.NodeName == this.NodeName
	case node == nil || node.Spec == nil:
		return Undecided
	default:
		own = j.policiesKnownTo(node)
	}
	if own {
		return Own
	}
	return Foreign
}

func (j *Journal) mentionsBoot(bootID string) bool {
	for _, offer := range j.State.Offers {
		if offer.BootID == bootID {
			return true
		}
	}
	return false
}

// policiesKnownTo reports whether the node has, or has had, the journal's policies. A policy stays
// on a DeviceNode until its agent has cleaned up after it.
func (j *Journal) policiesKnownTo(node *v1alpha1.DeviceNode) bool {
	known := slices.Concat(policyNames(node.Spec), node.Status.Policies)
	lacksOne := slices.ContainsFunc(j.Spec.Policies, func(p v1alpha1.AssignedPolicy) bool { return !slices.Contains(known, p.Name) })
	return !lacksOne && slices.ContainsFunc(policyNames(j.Spec), func(name string) bool { return slices.Contains(known, name) })
}

// policyNames returns the policies that a spec assigns or releases.
func policyNames(spec *v1alpha1.DeviceNodeSpec) []string {
	var names []string
	for _, policy := range spec.Policies {
		names = append(names, policy.Name)
	}
	for _, policy := range spec.Released {
		names = append(names, policy.Name)
	}
	return names
}

// ForeignSuffix ends the name of a file that has been set aside.
const ForeignSuffix = ".foreign"

// SetAside renames the journal, and the records beside it for whose origin it stands.
func SetAside(files host.Files) error {
	records, err := driverRecords(files)
	if err != nil {
		return err
	}
	// The journal goes last, so that an agent which is killed meanwhile comes back here.
	for _, file := range append(records, ClaimsPath, bootPath, Path) {
		if err := files.Rename(file, path.Base(file)+ForeignSuffix); err != nil {
			return fmt.Errorf("%s is from another machine, and cannot be set aside (%w). Delete it", file, host.Cause(err))
		}
	}
	return nil
}

// driverRecords returns the files that say which driver Riser may have on the machine.
func driverRecords(files host.Files) ([]string, error) {
	records, err := host.Glob(files.ReadDir, dir+"/*-driver")
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", dir, host.Cause(err))
	}
	return records, nil
}
