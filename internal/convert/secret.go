package convert

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
)

var (
	secretName = regexp.MustCompile(`(?i)passw|passphrase|pwd|token|secret|credential|authorization|(api|access|private|license|activation)_?key|(^|_)(key|pass|auth|pat|pin)$`)
	fileName   = regexp.MustCompile(`(?i)(file|path|dir)$`)
	// secretValue matches a URL with a user or a query, a proxy's address with a password, an HTTP credential, and curl's --user.
	secretValue = regexp.MustCompile(`://[^/\s]*@|://[^/\s:]+:\S*@|://\S*\?\S*=|^[^/\s:]+:[^/\s]+@|\b(Bearer|Basic) \S|(^|\s)(-u|--user)[ =]\S+:`)
)

// isSecret reports whether a value must stay out of the output, which is bound for Git and for a cluster-wide object.
func isSecret(name, value string) bool {
	namedAsOne := secretName.MatchString(name) && !fileName.MatchString(name)
	return value != "" && (namedAsOne || secretValue.MatchString(value))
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
