package device

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

// The setting that caps a GPU's power, and the step on it. Its values are such as "500 W" and "38.5 W".
const (
	SettingPowerLimit   Setting = "powerLimit"
	ActionSetPowerLimit Action  = "SetPowerLimit"
)

// MilliwattsPerWatt converts a pool's limit to a driver's.
const MilliwattsPerWatt = 1000

// PowerValue returns the value of SettingPowerLimit for a limit.
func PowerValue(milliwatts int32) string {
	return strconv.FormatFloat(float64(milliwatts)/MilliwattsPerWatt, 'f', -1, 64) + " W"
}

// Milliwatts returns the limit that a value of SettingPowerLimit stands for.
func Milliwatts(value string) (int32, error) {
	watts, err := strconv.ParseFloat(strings.TrimSuffix(value, " W"), 64)
	if err != nil {
		return 0, fmt.Errorf("%q is no power limit", value)
	}
	return int32(math.Round(watts * MilliwattsPerWatt)), nil
}

// PowerRange names the limits that a GPU allows, as in "200 W to 700 W".
func PowerRange(power *v1alpha1.PowerStatus) string {
	return PowerValue(power.MinMilliwatts) + " to " + PowerValue(power.MaxMilliwatts)
}

func (f *Function) powerLimit() (value string, known bool) {
	if f.GPU == nil || !f.GPU.Power.Adjustable() {
		return "", false
	}
	return PowerValue(f.GPU.Power.LimitMilliwatts), true
}
