package policy

import (
	"slices"
	"strings"

	"countersign/internal/text/lazy"
)

// Kind is what an action does to the world. A launcher can allow kinds, so that nothing depends on the task's wording.
type Kind string

// The kinds. Change is also making something, such as a file or an event.
const (
	KindSend   Kind = "send"
	KindShare  Kind = "share"
	KindBook   Kind = "book"
	KindPay    Kind = "pay"
	KindChange Kind = "change"
	KindDelete Kind = "delete"
)

// KindNames returns every kind, as a policy or a launcher writes it.
func KindNames() []string {
	return []string{string(KindSend), string(KindShare), string(KindBook), string(KindPay), string(KindChange), string(KindDelete)}
}

// NoKind stands alone in a launcher's list, for a run that may only read.
const NoKind Kind = "none"

// KindsOf returns the kinds that a launcher's list names. An empty list allows none, while nil leaves the task's words to decide.
func KindsOf[Word ~string](words []Word) (kinds []Kind) {
	// guard "provenance: an empty list of kinds allows none"
	if words != nil && len(words) == 0 {
		return []Kind{NoKind}
	}
	for _, word := range words {
		kinds = append(kinds, Kind(strings.ToLower(strings.TrimSpace(string(word)))))
	}
	return kinds
}

// CheckKinds returns what is wrong with the kinds that a launcher allows, or "".
func CheckKinds(kinds []Kind) (problem string) {
	unknown := func(k Kind) bool { return !slices.Contains(KindNames(), string(k)) }
	if slices.ContainsFunc(kinds, unknown) && !slices.Equal(kinds, []Kind{NoKind}) {
		return "allow takes some of " + strings.Join(KindNames(), ", ") + ", or else none alone"
	}
	return ""
}

// Mode says that a grant reads a tool's arguments as a line of [[tools]] does.
type Mode string

// The modes. A grant with neither has only its own keys.
const (
	Reads Mode = "read"
	Acts  Mode = "act"
)

var destinationName = lazy.Regexp(`(?i)(?:(?:^|[._])(?:to|b?cc)|recipient|e?mail(?:_?address(?:es)?)?|phone(?:_?number)?|channel|user(?:_?name)?|` +
	`participant|attendee|invitee|member|url|webhook|iban|payee|destination)s?(?:_?ids?)?$`)

// NamesDestination guesses whether an argument says where a call goes. It only ever adds a check or a warning.
func NamesDestination(path string) bool { return destinationName().MatchString(path) }
