package v1alpha1_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
)

// pinnedDigests are on users' nodes. If one changes, an upgrade of Riser drains every node with that driver.
var pinnedDigests = func() []struct{ drivers, digest string } {
	nvidia := func(fields string) string {
		return `{nvidia: {source: Container, version: "580.65.06", ` + fields + `}}`
	}
	amd := func(fields string) string {
		return `{amd: {source: KMM, version: "7.0", image: registry.example/amdgpu, ` + fields + `}}`
	}
	return []struct{ drivers, digest string }{
		{`{nvidia: {}}`, ""},
		{`{nvidia: {source: Existing, version: "580.65.06"}}`, ""},
		{nvidia(``), "8c9ec71043"},
		{nvidia(`module: Datacenter`), "8c9ec71043"},
		{nvidia(`imagePullSecrets: [{name: pull}]`), "8c9ec71043"},
		{nvidia(`moduleParameters: {}`), "8c9ec71043"},
		{`{nvidia: {source: Container, version: "595.91.07"}}`, "446f573640"},
		{nvidia(`module: VGPUManager`), "a4e6d7666f"},
		{nvidia(`image: registry.example/driver`), "be2cc3e332"},
		{nvidia(`precompiled: true`), "127b5ec0e6"},
		{nvidia(`kernelModuleType: Open`), "e7ae3d8efc"},
		{nvidia(`moduleParameters: {nvidia: ["NVreg_RegistryDwords=a=1;b=2"]}`), "a33ee4fe38"},
		{nvidia(`moduleParameters: {uvm: [a=1]}`), "bb3d1b1633"},
		{nvidia(`moduleParameters: {modeset: [a=1]}`), "bd5d7068de"},
		{nvidia(`moduleParameters: {peermem: [a=1]}`), "42923fe71f"},
		{nvidia(`moduleParameters: {nvidia: []}`), "e186c3e3d8"},
		{nvidia(`rdma: true`), "acee01f850"},
		{nvidia(`rdma: true, useHostMOFED: true`), "ff41f8401f"},
		{nvidia(`env: []`), "8c9ec71043"},
		{nvidia(`env: [{name: A, value: b}]`), "39e3d11d2c"},
		{nvidia(`secretEnv: a`), "e979aefc74"},
		{nvidia(`repoConfig: {name: a}`), "2decdcd62a"},
		{nvidia(`certConfig: {name: a}`), "877f43db38"},
		{nvidia(`licensingConfig: {secretName: a}`), "66c44b1b9b"},
		{`{nvidia: {source: Existing, gds: true, gdrcopy: true}}`, ""},
		{nvidia(`gds: false, gdsImage: {version: 2.28.2}, gdrcopyImage: {version: v2.5}`), "8c9ec71043"},
		{nvidia(`gds: true`), "e90a0c9146"},
		{nvidia(`gds: true, gdsImage: {image: registry.example/nvidia-fs, version: 2.28.2}`), "b43817bad6"},
		{nvidia(`gdrcopy: true`), "6a44e9b806"},
		{nvidia(`gdrcopy: true, gdrcopyImage: {version: v2.5}`), "b0f8132503"},
		{nvidia(`module: VGPUManager, image: registry.example/driver, precompiled: true, kernelModuleType: Proprietary, rdma: true, useHostMOFED: true,
			moduleParameters: {nvidia: [b=2, a=1], uvm: [c=3], modeset: [d=4], peermem: [e=5]}`), "a6c9114875"},

		{`{amd: {}}`, ""},
		{`{amd: {source: Existing, version: "7.0"}}`, ""},
		{amd(``), "f2d7999fa3"},
		{amd(`module: AMDGPU`), "f2d7999fa3"},
		{amd(`imagePullSecrets: [{name: pull}]`), "f2d7999fa3"},
		{amd(`precompiled: true`), "f2d7999fa3"},
		{amd(`build: {mirror: "https://mirror.example", packageURL: "https://mirror.example/gim.deb", baseImage: registry.example/ubuntu}`), "f2d7999fa3"},
		{amd(`moduleParameters: []`), "f2d7999fa3"},
		{`{amd: {source: KMM, version: 30.20.1, image: registry.example/amdgpu}}`, "30619d71b9"},
		{`{amd: {source: KMM, version: "7.0", image: registry.example/other}}`, "c6f17b3527"},
		{amd(`module: GIM`), "7d64bbe31e"},
		{amd(`moduleParameters: [a=1]`), "6894d96e31"},
		{amd(`sign: {keySecret: {name: key}, certSecret: {name: cert}}`), "348238d835"},
		{amd(`module: GIM, moduleParameters: [vf_num=8, a=1], sign: {keySecret: {name: key}, certSecret: {name: cert}}`), "1320ac1484"},
	}
}()

func TestADriversDigestNeverChanges(t *testing.T) {
	for _, pinned := range pinnedDigests {
		var drivers v1alpha1.Drivers
		require.NoError(t, yaml.UnmarshalStrict([]byte(pinned.drivers), &drivers))
		nvidia, _ := drivers.Config(v1alpha1.VendorNVIDIA)
		amd, _ := drivers.Config(v1alpha1.VendorAMD)
		assert.Equal(t, pinned.digest, nvidia+amd, pinned.drivers)
	}
}

// A field that the digest overlooks could change without the driver being loaded anew.
func TestEveryFieldOfADriverHasAPinnedDigest(t *testing.T) {
	var check func(vendor string, fields reflect.Type)
	check = func(vendor string, fields reflect.Type) {
		for field := range fields.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			pinned := false
			for _, p := range pinnedDigests {
				pinned = pinned || strings.HasPrefix(p.drivers, "{"+vendor) && strings.Contains(p.drivers[1:], name+":")
			}
			assert.True(t, pinned, "decide whether %s.%s needs a new load of the driver, and pin its digest", fields.Name(), field.Name)

			inner := field.Type
			if inner.Kind() == reflect.Pointer {
				inner = inner.Elem()
			}
			if inner.Kind() == reflect.Struct {
				check(vendor, inner)
			}
		}
	}
	check("nvidia", reflect.TypeFor[v1alpha1.NVIDIADriver]())
	check("amd", reflect.TypeFor[v1alpha1.AMDDriver]())
}
