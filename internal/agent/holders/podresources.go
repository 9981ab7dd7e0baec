package holders

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
)

const kubeletTimeout = 10 * time.Second

// rateLimitBackoff lasts about a second. The kubelet takes ten calls at once and a hundred a second from all
// its clients together, and Multus makes one for each pod that starts.
var rateLimitBackoff = wait.Backoff{Duration: 25 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 6}

func isRateLimited(err error) bool { return status.Code(err) == codes.ResourceExhausted }

// kubeletState is what the kubelet has said, by its own device IDs.
type kubeletState struct {
	holders map[string][]plan.Holder
	// active holds the pods that have not finished, with or without devices.
	active map[types.NamespacedName]bool
	// allocatable lists the healthy devices of each resource that some plugin serves.
	allocatable map[string][]string
	// claimants lists the pods of each ResourceClaim.
	claimants map[types.NamespacedName][]v1alpha1.Holder
	// drivers holds the DRA drivers on which pods have claims.
	drivers map[string]bool
	// foreignGrants come from the checkpoint.
	foreignGrants []foreignGrant
	// entries are the checkpoint's, for the pods that have started and not ended.
	entries []deviceplugin.CheckpointEntry
}

func (s *kubeletState) hold(id, resource string, holder v1alpha1.Holder) {
	if h := (plan.Holder{Holder: holder, Resource: resource}); !slices.Contains(s.holders[id], h) {
		s.holders[id] = append(s.holders[id], h)
	}
}

func askKubelet(ctx context.Context, root *host.Root, kubeletDir string) (*kubeletState, error) {
	socket := kubeletDir + "/pod-resources/kubelet.sock"
	conn, err := root.Connect(socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()

	client := podresources.NewPodResourcesListerClient(conn)
	var pods *podresources.ListPodResourcesResponse
	var allocatable *podresources.AllocatableResourcesResponse
	err = retry.OnError(rateLimitBackoff, isRateLimited, func() (err error) {
		if pods, err = client.List(ctx, &podresources.ListPodResourcesRequest{}); err == nil {
			allocatable, err = client.GetAllocatableResources(ctx, &podresources.AllocatableResourcesRequest{})
		}
		return err
	})
	if err != nil {
		// The code alone keeps the message the same from one try to the next.
		return nil, fmt.Errorf("%s does not answer (%s)", socket, status.Code(err))
	}

	state := &kubeletState{
		holders: map[string][]plan.Holder{}, active: map[types.NamespacedName]bool{}, allocatable: map[string][]string{},
		claimants: map[types.NamespacedName][]v1alpha1.Holder{}, drivers: map[string]bool{},
	}
	for _, devices := range allocatable.GetDevices() {
		state.allocatable[devices.GetResourceName()] = append(state.allocatable[devices.GetResourceName()], devices.GetDeviceIds()...)
	}
	for _, pod := range pods.GetPodResources() {
		state.addPod(pod)
	}
	return state, nil
}

// addressAsLabel matches a PCI address within the name of a DRA device, which must be a DNS label.
var addressAsLabel = regexp.MustCompile(`([0-9a-f]{4})-([0-9a-f]{2})-([01][0-9a-f])-([0-7])$`)

func (s *kubeletState) addPod(pod *podresources.PodResources) {
	s.active[types.NamespacedName{Namespace: pod.GetNamespace(), Name: pod.GetName()}] = true
	holder := v1alpha1.Holder{Namespace: pod.GetNamespace(), Pod: pod.GetName()}
	for _, container := range pod.GetContainers() {
		for _, devices := range container.GetDevices() {
			for _, id := range devices.GetDeviceIds() {
				s.hold(id, devices.GetResourceName(), holder)
			}
		}
		for _, claim := range container.GetDynamicResources() {
			name := types.NamespacedName{Namespace: claim.GetClaimNamespace(), Name: claim.GetClaimName()}
			s.claimants[name] = append(s.claimants[name], holder)
			for _, claimed := range claim.GetClaimResources() {
				s.drivers[claimed.GetDriverName()] = true
				if m := addressAsLabel.FindStringSubmatch(claimed.GetDeviceName()); m != nil && claimed.GetDriverName() != v1alpha1.DRADriver {
					s.hold(fmt.Sprintf("%s:%s:%s.%s", m[1], m[2], m[3], m[4]), "a claim on "+claimed.GetDriverName(), holder)
				}
			}
		}
	}
}
