package vmpool

import (
	"errors"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"riser.io/riser/internal/operator/fleet"
)

// tenantConfig parses a kubeconfig that a namespace's users may have written. The kubeconfig must not make the
// operator run a command or read a file, such as its own token.
func tenantConfig(data []byte) (*rest.Config, error) {
	kubeconfig, err := clientcmd.Load(data)
	if err != nil {
		return nil, errors.New("it cannot be parsed") // The parser's own words could quote the Secret.
	}
	for _, cluster := range kubeconfig.Clusters {
		if cluster.CertificateAuthority != "" {
			return nil, errors.New("it names a local file in certificate-authority; use certificate-authority-data")
		}
	}
	for _, user := range kubeconfig.AuthInfos {
		switch {
		case user.Exec != nil || user.AuthProvider != nil:
			return nil, errors.New("it runs a command or a plugin, in exec or auth-provider; use a token or a client certificate")
		case user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "":
			return nil, errors.New("it names a local file in tokenFile, client-certificate or client-key; put the data in the kubeconfig itself")
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*kubeconfig, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, errors.New("its current context names no usable cluster and user")
	}
	config.UserAgent, config.QPS = fleet.ManagedBy, -1
	return config, nil
}
