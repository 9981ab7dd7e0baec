package convert

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

// setting is the value of a program's flag or variable. The zero value is one that is not given.
type setting struct {
	value string
	from  field
}

// settings are by the name of the flag or variable. A converter takes those that it knows, and loses the rest.
type settings map[string]setting

// logFlags are the flags of glog and klog, with which the plugins log.
var logFlags = []string{"v", "vmodule", "logtostderr", "alsologtostderr", "stderrthreshold", "log-dir", "log_dir", "log-level"}

func (f field) setting() setting {
	if f.text() == "" || f.unfilled() {
		return setting{}
	}
	return setting{f.text(), f}
}

func (s setting) given() bool { return s.from.source != nil }

func (s setting) flag() bool {
	if !s.given() || s.value == "" {
		return false
	}
	value, err := strconv.ParseBool(s.value)
	if err != nil && s.from.node.Value == s.value {
		return s.from.flag(false)
	} else if err != nil {
		s.from.refuse("must be true or false")
	}
	return value
}

// choice returns the value, which must be empty or one of these.
func (s setting) choice(values ...string) string {
	if s.value != "" && !slices.Contains(values, s.value) {
		s.from.refuse("must be one of %s", strings.Join(values, ", "))
		return ""
	}
	return s.value
}

// kubeletPath loses a path under the kubelet's directory that is not the usual one.
func (s setting) kubeletPath(usual string) {
	if s.value != "" && path.Clean(s.value) != usual {
		s.from.lose("a policy cannot say this. Install Riser with --set agent.kubeletDir=DIRECTORY")
	}
}

func (s settings) take(name string) setting {
	taken := s[name]
	delete(s, name)
	return taken
}

// needless takes each of some settings, and mentions it if it is given.
func (s settings) needless(why string, names ...string) {
	for _, name := range names {
		if taken := s.take(name); taken.given() {
			taken.from.mention("%s is not needed: %s", name, why)
		}
	}
}

// loseRest names each setting that is left, but never its value, which may be a secret.
func (s settings) loseRest() {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		s.take(name).from.lose("Riser has no setting like %s, so check what it did", name)
	}
}

// variables reads a container's env.
func variables(env field) settings {
	found := settings{}
	for _, item := range env.items() {
		name, value := item.get("name").text(), item.get("value")
		switch source := item.get("valueFrom"); {
		case source.get("fieldRef").present(), source.get("resourceFieldRef").present():
			item.ignore() // The pod only learns its own name, node or limits.
		case source.present():
			item.lose("the value of %s is in another object, which is not read. Write the value here", name)
		case !value.unfilled():
			found[name] = setting{value.text(), value}
		}
	}
	return found
}

// arguments reads the flags of a Go program. A flag without a value is true.
func arguments(list []field) settings {
	type word struct {
		text string
		from field
	}
	var words []word
	for _, item := range list {
		// A shell's script holds several words in one argument.
		for text := range strings.FieldsSeq(item.text()) {
			words = append(words, word{strings.Trim(text, `"';`), item})
		}
	}
	found := settings{}
	for i := 0; i < len(words); i++ {
		flag := words[i]
		name, value, joined := strings.Cut(strings.TrimLeft(flag.text, "-"), "=")
		if !strings.HasPrefix(flag.text, "-") || name == "" {
			continue
		}
		if valueFollows := i+1 < len(words) && !strings.HasPrefix(words[i+1].text, "-"); !joined && valueFollows {
			i++
			value = words[i].text
		} else if !joined {
			value = "true"
		}
		if strings.Contains(value, "$") {
			flag.from.lose("the value of %s is in a variable, which is not read. Write the value here", name)
			value = ""
		}
		found[name] = setting{strings.Trim(value, `"'`), flag.from}
	}
	return found
}
