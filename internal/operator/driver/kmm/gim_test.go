package kmm

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGIMsPackageIsFoundByVersion(t *testing.T) {
	require.Equal(t, gimReleases+"/mainline%2F8.1.0.K/gim-dkms_8.1.0.K_all.deb", gimPackage("", "8.1.0.K", false))
	require.Equal(t, gimReleases+"/mainline%2F8.3.0.K/gim-dkms-8.3.0.K-0.noarch.rpm", gimPackage("", "8.3.0.K", true))
	require.Equal(t, gimReleases+"/mainline%2F8.4.0.K/gim-dkms_8.4.0.K_all.deb", gimPackage("", "8.4.0.K", false))
	require.Equal(t, gimReleases+"/8.10.0.K/gim-dkms_8.10.0.K_all.deb", gimPackage("", "8.10.0.K", false))
	require.Equal(t, "https://mirror.example/gim/9.3.0.K/gim-dkms-9.3.0.K-0.noarch.rpm", gimPackage("https://mirror.example/gim/", "9.3.0.K", true))
}
