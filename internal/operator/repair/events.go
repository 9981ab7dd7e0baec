package repair

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// The reasons of the Events, which regard the Node as those of faults do.
const (
	reasonStarted  = "RepairStarted"
	reasonStopped  = "RepairStopped"
	reasonReplace  = "DeviceNeedsReplacement"
	reasonRepaired = "DeviceRepaired"
)

type event struct{ kind, reason, note string }

// withNews returns the entry as it is once the device's news has been announced, and that news.
func (d deviceRecord) withNews(device v1alpha1.DeviceRepairs, created time.Time) (deviceRecord, []event) {
	var news []event
	repaired := slices.DeleteFunc(slices.Clone(device.History), func(p v1alpha1.PastRepair) bool { return p.Outcome != v1alpha1.OutcomeRepaired })
	for _, past := range slices.Backward(repaired) {
		// What ended before the DeviceNode was made has been announced under an earlier one.
		inherited := d.Repaired == 0 && d.Started == "" && past.Until.Time.Before(created)
		if inherited || past.Since.Unix() == d.Repaired {
			break
		}
		news = slices.Insert(news, 0, repairedEvent(device.Device, past))
	}
	if news != nil {
		d.Repaired, d.Started = repaired[len(repaired)-1].Since.Unix(), ""
	}

	switch current := device.Current; {
	case current == nil:
		d.Started, d.Stopped = "", ""
	case current.Phase == v1alpha1.RepairStopped:
		if stop := current.Attempt + "/" + string(current.Remedy); d.Stopped != stop {
			d.Stopped, news = stop, append(news, stoppedEvent(device))
		}
	case hasStarted(current, d.Started):
		d.Started, news = current.Attempt, append(news, startedEvent(device))
	}
	return d, news
}

// hasStarted reports whether a remedy has begun since the attempt that was announced.
func hasStarted(current *v1alpha1.CurrentRepair, announced string) bool {
	switch current.Phase {
	case v1alpha1.RepairResetting, v1alpha1.RepairRebooting:
		return current.Attempt != announced
	case v1alpha1.RepairChecking, v1alpha1.RepairTesting:
		// A reset can be over before any report has shown it.
		return announced == "" && current.Cause == v1alpha1.CauseFault
	default:
		return false
	}
}

func startedEvent(device v1alpha1.DeviceRepairs) event {
	note := "The repair of " + device.Device + " has started"
	if device.Current.Phase == v1alpha1.RepairRebooting {
		note += ", with a reboot of the node"
	}
	return event{corev1.EventTypeNormal, reasonStarted, note + "."}
}

func stoppedEvent(device v1alpha1.DeviceRepairs) event {
	if device.Current.Remedy != v1alpha1.RecoveryReplace {
		return event{corev1.EventTypeWarning, reasonStopped, followedBy(device.Device+" stays out of service until an admin acts.", device.Current.Message)}
	}
	note := device.Device + " must be replaced."
	if device.Serial != "" {
		note += " Its serial number is " + device.Serial + "."
	}
	return event{corev1.EventTypeWarning, reasonReplace, followedBy(note, device.Current.Message)}
}

func repairedEvent(device string, past v1alpha1.PastRepair) event {
	note := fmt.Sprintf("%s has passed its check, and is back in service after %s.", device, max(0, past.Until.Sub(past.Since.Time)))
	if past.Remedy == v1alpha1.RecoveryReset || past.Remedy == v1alpha1.RecoveryReboot {
		note += " It took a " + strings.ToLower(string(past.Remedy)) + "."
	}
	if past.Message != "" {
		note += " The cause was: " + checks.Sentence(past.Message)
	}
	return event{corev1.EventTypeNormal, reasonRepaired, note}
}

// followedBy adds an agent's message, if there is one, to a sentence.
func followedBy(sentence, message string) string {
	if message == "" {
		return sentence
	}
	return sentence + " " + checks.Sentence(message)
}
