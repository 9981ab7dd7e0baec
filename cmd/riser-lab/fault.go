package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/simhost"
)

// plainKinds are the kinds of fault that take no number.
var plainKinds = []simhost.FaultKind{
	simhost.FaultECC, simhost.FaultRemapPending, simhost.FaultRemapFailed, simhost.FaultLost, simhost.FaultNVLink,
	simhost.FaultPCIeWidth, simhost.FaultPCIeErrors, simhost.FaultThrottle, simhost.FaultLinkFlap,
}

// FaultRequest asks a running lab to give one device a fault.
type FaultRequest struct {
	Node, Address string
	Fault         simhost.Fault
}

func faultCommand() *cobra.Command {
	var dir, until string
	cmd := &cobra.Command{
		Use:     "fault --dir DIR NODE ADDRESS KIND [--until reset|reboot|never]",
		Short:   "Give a device of a running lab a fault",
		Long:    "KIND is one of " + kindNames() + ".",
		Example: "  riser-lab fault --dir /tmp/lab a 0000:13:00.0 xid=119 --until reboot",
		Args:    cobra.ExactArgs(3),
		RunE: func(cmd *cobra.Command, args []string) error {
			address := device.NormalAddress(args[1])
			if !device.IsAddress(address) {
				return fmt.Errorf("%q must be a PCI address, such as 0000:13:00.0", args[1])
			}
			fault, err := parseFault(args[2], simhost.Cure(until))
			if err != nil {
				return err
			}
			return callControl(cmd.Context(), dir, "Break", FaultRequest{Node: args[0], Address: address, Fault: fault})
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the directory of the running lab")
	cmd.Flags().StringVar(&until, "until", "", "the least that ends the fault: reset, reboot or never; by default, what usually ends that kind")
	return cmd
}

func kindNames() string {
	names := []string{"xid=N"}
	for _, kind := range plainKinds {
		names = append(names, string(kind))
	}
	return strings.Join(names, ", ")
}

func parseFault(kind string, until simhost.Cure) (simhost.Fault, error) {
	if !slices.Contains([]simhost.Cure{"", simhost.UntilReset, simhost.UntilReboot, simhost.UntilNever}, until) {
		return simhost.Fault{}, fmt.Errorf("--until %q must be reset, reboot or never", until)
	}
	if slices.Contains(plainKinds, simhost.FaultKind(kind)) {
		return simhost.Fault{Kind: simhost.FaultKind(kind), Until: until}, nil
	}
	text, isXID := strings.CutPrefix(kind, "xid=")
	if !isXID {
		return simhost.Fault{}, fmt.Errorf("%q is no kind of fault: choose one of %s", kind, kindNames())
	}
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return simhost.Fault{}, fmt.Errorf("%q must have a number from 1 to 65535, as in xid=119", kind)
	}
	return simhost.Fault{Kind: simhost.FaultXID, XID: int(number), Until: until}, nil
}

// Break gives a device of a node a fault.
func (c *Control) Break(request FaultRequest, _ *struct{}) error {
	n, err := c.node(request.Node)
	if err != nil {
		return err
	}
	if err := n.Host.Break(request.Address, request.Fault); err != nil {
		return fmt.Errorf("giving %s of node %s the fault %s: %w", request.Address, n.Name, request.Fault.Kind, err)
	}
	return nil
}
