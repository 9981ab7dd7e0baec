package process

import (
	"os"
	"slices"
	"strings"
)

// BareEnvironment returns the variables for a child that is to inherit nothing but the settings of
// Go's garbage collector. With those, a machine that has memory to spare runs the tests sooner.
func BareEnvironment() []string {
	collector := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return !strings.HasPrefix(variable, "GOGC=") && !strings.HasPrefix(variable, "GOMEMLIMIT=")
	})
	return append(collector, "PATH=")
}
