package convert

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"riser.io/riser/internal/manifest"
)

// Note names something that was not carried over as it stood.
type Note struct {
	manifest.Mistake
	// Lost is true if that changes behaviour.
	Lost bool
}

func (f field) message(format string, args ...any) manifest.Mistake {
	f.ignore()
	text := fmt.Sprintf(format, args...)
	if f.defaultOf != "" {
		text = fmt.Sprintf("(a default of the chart %s) %s", f.defaultOf, text)
	}
	return manifest.Mistake{Position: manifest.Position{File: f.file, Line: f.line}, Field: f.path, Message: text}
}

// refuse reports input that its own tool would not accept.
func (f field) refuse(format string, args ...any) {
	if mistake := f.message(format, args...); !f.refused[mistake] {
		f.refused[mistake], f.mistakes = true, append(f.mistakes, mistake)
	}
}

// lose reports that Riser will behave otherwise than the field asks.
func (f field) lose(format string, args ...any) { f.addNote(Note{f.message(format, args...), true}) }

// mention reports a field that Riser has no use for, or meets in another way.
func (f field) mention(format string, args ...any) {
	f.addNote(Note{f.message(format, args...), false})
}

func (f field) addNote(note Note) {
	if !f.noted[note] {
		f.noted[note], f.notes = true, append(f.notes, note)
	}
}

// about returns the field for a message that leaves its contents to be read.
func (f field) about() field {
	f.node = nil
	return f
}

// unsupported loses each of some fields, if it is set.
func (f field) unsupported(why string, paths ...string) { f.settle(field.lose, why, paths) }

// needless mentions each of some fields, if the user has set it.
func (f field) needless(why string, paths ...string) {
	f.settle(func(child field, format string, args ...any) {
		if child.ignore(); child.defaultOf == "" {
			child.mention(format, args...)
		}
	}, why, paths)
}

// pass passes over fields that have no bearing on devices, and that are not worth a line.
func (f field) pass(paths ...string) {
	for _, path := range paths {
		f.get(path).ignore()
	}
}

func (f field) settle(report func(field, string, ...any), why string, paths []string) {
	for _, path := range paths {
		if child := f.get(path); child.set() {
			report(child, "%s", why)
		} else {
			child.ignore()
		}
	}
}

// ignore passes over a field that is no setting.
func (f field) ignore() {
	if f.node != nil {
		f.read[f.node] = true
	}
}

// podSettings are the fields with which operators shape the pods of their parts.
var podSettings = []string{
	"repository", "image", "version", "imagePullPolicy", "imagePullSecrets", "imageRegistrySecret", "resources", "hostNetwork", "labels", "annotations",
	"tolerations", "priorityClassName", "updateStrategy", "rollingUpdate", "startupProbe", "livenessProbe", "readinessProbe", "podSecurityContext",
	"containerResources",
}

const (
	noSuchPod       = "Riser runs no such pod"
	unknownField    = "unknown field; check its spelling"
	unknownVariable = "left out, as it has a variable whose value is not known. Write the value in its place"
)

// reportRest loses every field that no converter has dealt with.
func (f field) reportRest() {
	switch {
	case f.node == nil || f.read[f.node]:
	case f.entered[f.node] && f.node.Kind == yaml.MappingNode:
		for key, value := range f.entries() {
			switch unknown := !f.read[value.node] && !f.entered[value.node] && !f.asked[value.node]; {
			case !unknown:
				value.reportRest()
			case f.node == f.doc.Root && onlyAnchors(value.node):
			default:
				value.loseUnknownKey(key, f.sought[f.place])
			}
		}
	case f.entered[f.node]:
		for _, item := range f.items() {
			item.reportRest()
		}
	case f.asked[f.node]:
	default:
		f.lose(unknownField)
	}
}

// loseUnknownKey loses a field, and suggests the absent key that it may be a misspelling of.
func (f field) loseUnknownKey(key string, absent []string) {
	if meant := manifest.Closest(key, absent...); meant != "" {
		f.lose("unknown field; did you mean %s?", meant)
	} else {
		f.lose(unknownField)
	}
}

// onlyAnchors reports whether all that a tree holds is repeated elsewhere by YAML's aliases, and so is read there.
func onlyAnchors(node *yaml.Node) bool {
	for i, inner := range node.Content {
		isKey := node.Kind == yaml.MappingNode && i%2 == 0
		if node.Anchor == "" && !isKey && !onlyAnchors(inner) {
			return false
		}
	}
	return node.Anchor != "" || len(node.Content) > 0
}
