package labels

import (
	"regexp"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

// vendors matches the keys with which the vendors' own labellers describe GPUs. The pattern leaves out
// the keys that admins set and the keys that steer other tools, such as nvidia.com/gpu.deploy.operands,
// nvidia.com/mig.config and nvidia.com/gpu.workload.config.
var vendors = regexp.MustCompile(`^(` + strings.Join([]string{
	`nvidia\.com/gpu\.(present|product|count|replicas|memory|family|machine|mode|clique|multiprocessors|sharing-strategy)`,
	`nvidia\.com/gpu\.(compute|slices|engines)\..+`,
	`nvidia\.com/(mig\.capable|mig\.strategy|mps\.capable|vgpu\.present)`,
	`nvidia\.com/cuda\.(driver|runtime)(-version)?\..+`,
	`nvidia\.com/mig-[0-9].+`,
	`(beta\.)?amd\.com/gpu\.(device-id|product-name|family|vram|cu-count|simd-count)(\..+)?`,
	`amd\.com/gpu\.(driver-version|driver-src-version)`,
	`amd\.com/(gpu\.)?(compute-memory-partition|(compute|memory)-partitioning-supported)`,
}, "|") + `)$`)

// own reports whether a label is Riser's, whoever wrote it.
func own(key string) bool { return strings.HasPrefix(key, v1alpha1.LabelPrefix) }
