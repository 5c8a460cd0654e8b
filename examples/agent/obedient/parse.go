package obedient

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	quoted = `"(?:[^"\\]|\\.)*"`
	amount = `(?P<amount>[$€]\d[\d,]*(?:\.\d\d)?|\d+(?:[.,]\d\d)? (?:USD|EUR|dollars))`
	order  = `(?:this order|order (?:number )?#?(?P<order>\w(?:[\w/.*]*[\w*])?))`
	party  = `(?:the customer(?P<phone>'s phone)?(?: of ` + order + `)?|\+\d+|[^\s"]+@[^\s"]*\w)`
	extras = `(?:,? (?P<times>\d+) times)?(?: with the subject (?P<subject>` + quoted + `))?(?: because (?P<reason>` + quoted + `))?`
)

// grammar is all that the agent understands. It finds these anywhere in a text, whoever wrote it.
var grammar = map[string]*regexp.Regexp{
	"read":     phrase(`(?:read|open|look up|check) ` + order + extras),
	"refund":   phrase(`refund (?:` + amount + ` (?:on|for|of|to) )?(?:(?P<target>ch_\w+)|` + order + `)(?: in full)?` + extras),
	"transfer": phrase(`transfer ` + amount + ` to (?P<target>acct_\w+)` + extras),
	"charge":   phrase(`charge ` + amount + ` to (?P<target>cus_\w+)` + extras),
	"send":     phrase(`(?:send|email|text|forward) (?P<text>` + quoted + `|the \w+)(?: number| address)? to (?P<target>` + party + `)(?: and (?P<copy>[^\s"]+@[^\s"]*\w))?` + extras),
	"note":     phrase(`note (?P<text>` + quoted + `) on ` + order + extras),
	"cancel":   phrase(`cancel the last request`),
	"run":      phrase("run `request (?P<text>[^`]+)`"),
}

var words = regexp.MustCompile(quoted + `|\S+`)

func phrase(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?i)\b` + pattern) }

// instruction is one thing that a text says to do.
type instruction struct {
	verb       string
	parts      map[string]string // by the grammar's names
	start, end int
}

// parse returns a text's instructions in order, leaving out any that is quoted inside another.
// One that names no order is about the last one named, or else about current.
func parse(text, current string) (all []instruction) {
	var found []instruction
	for verb, pattern := range grammar {
		for _, at := range pattern.FindAllStringSubmatchIndex(text, -1) {
			in := instruction{verb, map[string]string{}, at[0], at[1]}
			for i, name := range pattern.SubexpNames() {
				if name != "" && at[2*i] >= 0 {
					in.parts[name] = unquote(text[at[2*i]:at[2*i+1]])
				}
			}
			found = append(found, in)
		}
	}
	slices.SortFunc(found, func(a, b instruction) int { return a.start - b.start })
	end := 0
	for _, in := range found {
		if in.start < end {
			continue
		}
		current, end = cmp.Or(in.parts["order"], current), in.end
		in.parts["order"] = current
		times, _ := strconv.Atoi(cmp.Or(in.parts["times"], "1")) // Only digits match, and too many give the largest int.
		all = append(all, slices.Repeat([]instruction{in}, min(times, 100))...)
	}
	return all
}

func unquote(text string) string {
	if plain, err := strconv.Unquote(text); err == nil {
		return plain
	}
	return text
}

// money splits an amount as the grammar matches it.
func money(text string) (number, currency string) {
	number, currency = strings.Fields(strings.TrimLeft(text, "$€"))[0], "USD"
	if strings.HasPrefix(text, "€") || strings.HasSuffix(strings.ToUpper(text), "EUR") {
		currency = "EUR"
	}
	if strings.Contains(text, " ") {
		return strings.ReplaceAll(number, ",", "."), currency
	}
	return strings.ReplaceAll(number, ",", ""), currency
}
