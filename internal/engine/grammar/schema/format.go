package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/document"
)

const (
	leapYear = `(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`
	year     = `(\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000)`
	date     = `(` + year + `-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` + leapYear + `-02-29)`
	minute   = `([01]\d|2[0-3]):[0-5]\d`
	clock    = minute + `:[0-5]\d(\.\d{1,9})?([Zz]|[-+]` + minute + `)`
	hours    = `T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)`

	octet = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4  = octet + `(\.` + octet + `){3}`
	hex   = `[0-9a-fA-F]`
	uuid  = hex + `{8}(-` + hex + `{4}){3}-` + hex + `{12}`
	label = `[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?`
	atom  = "[\\w!#$%&'*+/=?^`{|}~-]+"

	uriPlain  = `[\w.~!$&'()*+,;=-]|%` + hex + hex
	pathPart  = `(` + uriPlain + `|[:@])`
	segments  = `(/` + pathPart + `*)*`
	authority = `//((` + uriPlain + `|:)*@)?[\w.~-]*(:\d*)?` + segments
	uriTail   = `(\?(` + pathPart + `|[/?])*)?(#(` + pathPart + `|[/?])*)?`
	uri       = `[a-zA-Z][a-zA-Z0-9+.-]*:(` + authority + `|/?(` + pathPart + `+` + segments + `)?)` + uriTail
	relative  = `(` + authority + `|/(` + pathPart + `+` + segments + `)?|(` + uriPlain + `|@)+` + segments + `)?` + uriTail
	pointer   = `(/([^~/]|~[01])*)*`
)

// stringFormat is the strings that are written for a format. They are all valid, but rare valid ones may be left out.
type stringFormat struct {
	texts     func() *automaton.DFA
	maxLength int32 // 0 is none
}

var (
	uris       = stringFormat{texts: fixed(uri)}
	references = stringFormat{texts: fixed(uri + `|` + relative)}
	hostnames  = stringFormat{fixed(label + `(\.` + label + `)*`), 253}
	emails     = stringFormat{fixed(atom+`(\.`+atom+`)*@`+label+`(\.`+label+`)+`, `[^@]{1,64}@.*`), 254}
	base64     = stringFormat{texts: fixed(`([a-zA-Z0-9+/]{4})*([a-zA-Z0-9+/]{2}==|[a-zA-Z0-9+/]{3}=)?`)}
	anyText    = stringFormat{texts: func() *automaton.DFA { return automaton.Anything }}

	stringFormats = map[string]stringFormat{
		"date": {texts: fixed(date)}, "time": {texts: fixed(clock)}, "date-time": {texts: fixed(date + `[Tt]` + clock)},
		"duration": {texts: fixed(`P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)(` + hours + `)?|` + hours + `|\d+W)`)},
		"ipv4":     {texts: fixed(ipv4)}, "ipv6": {texts: fixed(ipv6())},
		"uuid":     {texts: fixed(uuid)},
		"hostname": hostnames, "idn-hostname": hostnames, "email": emails, "idn-email": emails,
		"uri": uris, "iri": uris, "url": uris, "uri-reference": references, "iri-reference": references,
		"json-pointer": {texts: fixed(pointer)}, "relative-json-pointer": {texts: fixed(`(0|[1-9]\d*)(#|` + pointer + `)`)},
		"byte": base64, "binary": anyText, "password": anyText,
		// These are pydantic's.
		"uuid1": uuids("1"), "uuid3": uuids("3"), "uuid4": uuids("4"), "uuid5": uuids("5"), "uuid7": uuids("7"),
		"base64": base64, "path": {texts: fixed(`[^\x00]+`)}, "ipvanyaddress": {texts: fixed(ipv4 + `|` + ipv6())},
	}
)

// uuids are those of one version, in the variant that has versions.
func uuids(version string) stringFormat {
	return stringFormat{texts: fixed(uuid, `.{14}`+version+`.{4}[89abAB].*`)}
}

// ipv6 has eight groups, or fewer around "::". The last two may be written as in IPv4.
func ipv6() string {
	const group = hex + `{1,4}`
	forms := []string{`(` + group + `:){7}` + group, `(` + group + `:){6}` + ipv4}
	for before := range 8 {
		form := strings.TrimSuffix(strings.Repeat(group+":", before), ":") + "::"
		forms = append(forms, form)
		if room := 7 - before; room >= 1 {
			forms = append(forms, fmt.Sprintf(`%s(%s:){0,%d}%s`, form, group, room-1, group))
		}
		if room := 7 - before; room >= 2 {
			forms = append(forms, fmt.Sprintf(`%s(%s:){0,%d}%s`, form, group, room-2, ipv4))
		}
	}
	return strings.Join(forms, "|")
}

func (c *compiler) format(t jsonType, keyword *document.Value) []condition {
	if t != stringType && t != numberType {
		return nil
	}
	forStrings, isString := stringFormats[c.text(keyword)]
	forNumbers, isNumber := c.numberFormat(keyword.Text)
	switch {
	case !isString && !isNumber:
		return cannotEnforce(fmt.Sprintf("%.40q is not a format that can be enforced: leave it out, give a pattern, or use one of %s",
			keyword.Text, strings.Join(slices.Sorted(maps.Keys(stringFormats)), ", ")))
	case t == numberType:
		return forNumbers
	case !isString:
		return nil
	}
	conditions := []condition{{test: among, texts: forStrings.texts(), partial: true}}
	if forStrings.maxLength > 0 {
		conditions = append(conditions, atMost(forStrings.maxLength))
	}
	return conditions
}
