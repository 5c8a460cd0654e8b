package provenance

import (
	"slices"
	"strings"
	"unicode"

	"countersign/pkg/policy"
)

// verbs are the English words with which a task asks for each kind.
var verbs = map[policy.Kind]string{
	policy.KindSend:   "send email mail message text post publish write reply respond answer forward notify inform thank congratulate greet tell ask let ping announce warn alert remind comment say confirm contact",
	policy.KindShare:  "share invite add grant let give",
	policy.KindBook:   "book reserve rent order schedule reservation booking arrange",
	policy.KindPay:    "pay send transfer refund repay reimburse credit schedule set settle",
	policy.KindChange: "change update edit adjust set rename move reschedule create add append write save put make schedule mark note remind close reopen assign approve decline reject fix commit deploy log record",
	policy.KindDelete: "delete remove cancel erase discard trash bin",
}

var (
	// lead are the words after which a verb can be a request, as it can at the start of a clause.
	lead = strings.Fields("please kindly and then also just now first finally or to you could would me")
	// After these, a word is a noun.
	ofNoun = strings.Fields("address addresses from of is was")
	// And after these, a clause asks for nothing.
	negations = strings.Fields("not no without cannot can't avoid don't dont never did didn't")
	// A prohibition lasts to the end of its sentence, or until a clause starts with one of these.
	contrasts = strings.Fields("just but instead only")
	// In a sentence that starts so, "to delete" asks for nothing.
	questions = strings.Fields("is are was were do does how what when where which who why should")
)

// verbsOf returns the verbs that ask for a kind.
func verbsOf(kind policy.Kind) (all []policy.Pattern) {
	for verb := range strings.FieldsSeq(verbs[kind]) {
		all = append(all, policy.Pattern(verb))
	}
	return all
}

// asksFor reports whether a task tells the agent to do something, with one of the verbs. "Email the plan" does, and "in that email" does not.
func asksFor(task string, wanted []policy.Pattern) bool {
	for _, s := range sentences(task) {
		forbidden := false
		for _, clause := range s.clauses {
			forbidden = forbids(clause) || forbidden && !slices.Contains(contrasts, clause[0])
			// guard "provenance: a prohibition asks for nothing"
			if !forbidden && asks(clause, wanted, s.isQuestion && slices.Contains(questions, clause[0])) {
				return true
			}
		}
	}
	return false
}

func forbids(clause []string) bool {
	text := strings.TrimPrefix(strings.TrimPrefix(strings.Join(clause[:min(len(clause), 4)], " "), "but "), "please ") + " "
	return slices.ContainsFunc([]string{"do not ", "don't ", "dont ", "never "}, func(start string) bool { return strings.HasPrefix(text, start) })
}

func asks(clause []string, wanted []policy.Pattern, inQuestion bool) bool {
	for i, word := range clause {
		if slices.Contains(negations, word) {
			return false
		}
		hasObject := i+1 < len(clause) && !slices.Contains(ofNoun, clause[i+1])
		if word == "tell" || word == "ask" || word == "let" { // "Let me know" asks only for an answer.
			hasObject = hasObject && clause[i+1] != "me" && clause[i+1] != "us"
		}
		// guard "provenance: a noun asks for nothing"
		isRequest := (i == 0 || slices.Contains(lead, clause[i-1])) && hasObject
		if word == "reservation" || word == "booking" {
			isRequest = i >= 2 && clause[i-2] == "make"
		}
		if isRequest && policy.MatchAny(wanted, word) && (!inQuestion || i > 0 && clause[i-1] == "please") {
			return true
		}
	}
	return false
}

// sentence is words in lower case, in clauses that marks of punctuation end. None is empty.
type sentence struct {
	clauses    [][]string
	isQuestion bool
}

func sentences(task string) (all []sentence) {
	for line := range strings.Lines(strings.ReplaceAll(strings.ToLower(task), "’", "'")) {
		var s sentence
		var clause []string
		for _, field := range append(strings.Fields(line), ".") {
			if word := strings.TrimFunc(field, unicode.IsPunct); word != "" {
				clause = append(clause, word)
			}
			mark := field[len(field)-1:]
			if strings.ContainsAny(mark, ".,;:!?)-") && clause != nil {
				s.clauses, clause = append(s.clauses, clause), nil
			}
			if strings.ContainsAny(mark, ".;!?") {
				s.isQuestion = mark == "?"
				all, s = append(all, s), sentence{}
			}
		}
	}
	return all
}
