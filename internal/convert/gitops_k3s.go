package convert

// readK3sChart reads the object with which k3s and RKE2 install a chart.
func (im *importer) readK3sChart(spec field) {
	chart := spec.get("chart")
	r := im.newRelease(spec.root(), chart, chart.text(), spec.get("version").text(), spec.get("targetNamespace").text())
	if r == nil {
		return
	}
	r.add(spec.get("valuesContent").embedded()...)
	r.add(spec.get("values"))
	for _, secret := range spec.get("valuesSecrets").items() {
		r.miss(secret, "the Secret "+secret.get("name").text())
	}
	for name, value := range spec.get("set").entries() {
		r.layers = append(r.layers, layer{from: value, name: name})
	}
	spec.pass("repo", "repoCA", "repoCAConfigMap", "createNamespace", "bootstrap", "helmVersion", "jobImage", "backOffLimit", "timeout", "failurePolicy",
		"authSecret", "authPassCredentials", "dockerRegistrySecret", "insecureSkipTLSVerify", "plainHTTP", "podSecurityContext", "securityContext", "takeOwnership")
}
