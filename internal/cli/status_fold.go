package cli

import (
	"regexp"
	"slices"

	"riser.io/riser/internal/operator/checks"
)

var pciAddress = regexp.MustCompile(`\b[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]\b`)

// foldChecks gives one line to the checks that say the same of different devices.
func foldChecks(chain []checks.Check) []checks.Check {
	var folded []checks.Check
	places, others := map[checks.Check]int{}, map[int][]string{}
	for _, check := range chain {
		likeness, address := check, pciAddress.FindString(check.Message)
		likeness.Message = pciAddress.ReplaceAllString(check.Message, "")
		switch place, seen := places[likeness]; {
		case !seen || address == "":
			places[likeness], folded = len(folded), append(folded, check)
		case !slices.Contains(others[place], address):
			others[place] = append(others[place], address)
		}
	}
	for place, addresses := range others {
		folded[place].Message += " The same goes for " + checks.List(addresses) + "."
	}
	return folded
}
