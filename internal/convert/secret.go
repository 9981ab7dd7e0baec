package convert

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
)

var (
	secretName = regexp.MustCompile(`(?i)passw|pwd|token|secret|credential|(api|access|private|license)_?key|(^|_)(key|pass|auth)$`)
	fileName   = regexp.MustCompile(`(?i)(file|path|dir)$`)
	// userInURL matches a URL, or a proxy's address without a scheme, that has a password or a token in it.
	userInURL = regexp.MustCompile(`://[^/\s]*@|^[^/\s:]+:[^/\s]+@`)
)

// isSecret reports whether a value must stay out of the output, which is bound for Git and for a cluster-wide object.
func isSecret(name, value string) bool {
	namedAsOne := secretName.MatchString(name) && !fileName.MatchString(name)
	return value != "" && (namedAsOne || userInURL.MatchString(value))
}

// withoutSecrets returns JSON without the secrets in it, and loses each. Text that is no JSON is returned as it is.
func (f field) withoutSecrets(text []byte) []byte {
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if !json.Valid(text) || decoder.Decode(&tree) != nil {
		return text
	}
	f.removeSecrets(tree)
	cleaned, _ := json.Marshal(tree) // The tree was decoded from JSON, so encoding cannot fail.
	return cleaned
}

func (f field) removeSecrets(tree any) {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			f.removeSecrets(item)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(tree)) {
			if text, _ := tree[key].(string); isSecret(key, text) {
				delete(tree, key)
				f.lose("%s is left out, as its value may be a secret. Add it to the DeviceNetwork by hand", key)
			}
			f.removeSecrets(tree[key])
		}
	}
}
