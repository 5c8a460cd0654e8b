package hook

import (
	"strings"
	"unicode"
)

const (
	// maxCommand bounds the work of matching patterns. A longer line counts as a script.
	maxCommand = 8 << 10
	maxProgram = 256
)

// simpleCommand returns the words of a line that runs one program with literal
// arguments, and nil for any other. It lists what is known to mean nothing to
// sh, bash and zsh, so syntax that it has never heard of is not simple.
func simpleCommand(line string) (words []string) {
	if len(line) > maxCommand {
		return nil
	}
	var word strings.Builder
	var quote, previous rune
	inWord := false
	for _, r := range line + " " {
		switch {
		case quote == 0 && (r == ' ' || r == '\t'):
			if inWord {
				words = append(words, word.String())
			}
			word.Reset()
			inWord = false
		case !unicode.IsPrint(r) || r == unicode.ReplacementChar, quote == '"' && strings.ContainsRune("$`\\!", r):
			return nil
		case r == quote:
			quote = 0
		case quote == 0 && (r == '\'' || r == '"'):
			quote, inWord = r, true
		case quote != 0, literal(r) && (r != '=' || word.Len() > 0), r == '~' && alphanumeric(previous):
			// zsh expands a leading =, and ~ is let through only as in HEAD~1.
			word.WriteRune(r)
			inWord = true
		default:
			return nil
		}
		previous = r
	}
	if quote != 0 || len(words) == 0 || !bare(words[0]) || len(words[0]) > maxProgram || strings.ContainsAny(words[0], "=%") {
		return nil
	}
	return words
}

func alphanumeric(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

func literal(r rune) bool { return alphanumeric(r) || strings.ContainsRune("_-./:,=+@%", r) }

func bare(word string) bool {
	return word != "" && !strings.ContainsFunc(word, func(r rune) bool { return !literal(r) && r != '~' })
}

// joinWords returns the canonical form of a command: a space between words, and single quotes only
// around one that needs them, so that quoting can neither hide a word nor fake one.
func joinWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !bare(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'"'"'`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
