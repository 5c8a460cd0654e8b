package shell

import (
	"runtime"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/syntax"
)

const (
	digits     = "0123456789"
	maxProgram = 256
)

// isOdd reports whether shells, or a person who reads the line, could disagree about a character.
func isOdd(r rune) bool {
	return r != '\n' && r != '\t' && (!unicode.IsPrint(r) || r == unicode.ReplacementChar)
}

func alphanumeric(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// plain reports whether a character means nothing to sh, bash and zsh, even without quotes.
func plain(r rune) bool { return alphanumeric(r) || strings.ContainsRune("_-./:,=+@%", r) }

func bare(word string) bool {
	return word != "" && !strings.ContainsFunc(word, func(r rune) bool { return !plain(r) && r != '~' })
}

func isProgram(word string) bool {
	return bare(word) && len(word) <= maxProgram && !strings.ContainsAny(word, "=%")
}

// literal returns a word's value, if that is known before the line runs. It is sure if every shell would agree.
func literal(word *syntax.Word) (text string, known, sure bool) {
	var value strings.Builder
	sure = true
	for _, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			known = unquoted(&value, part.Value)
			sure = sure && !strings.Contains(part.Value, `\`)
		case *syntax.SglQuoted:
			value.WriteString(part.Value)
			known = !part.Dollar || !strings.Contains(part.Value, `\`)
			sure = sure && !part.Dollar
		case *syntax.DblQuoted:
			known = doubleQuoted(&value, part)
			sure = sure && !part.Dollar
		default:
			known = false
		}
		if !known {
			return "", false, false
		}
	}
	return value.String(), true, sure
}

func unquoted(value *strings.Builder, text string) (known bool) {
	var previous rune
	escaped := false
	for _, r := range text {
		switch {
		case r == '\\' && !escaped:
			escaped = true
			continue
		// zsh expands a leading =, and ~ is let through only as in HEAD~1.
		case escaped, plain(r) && (r != '=' || value.Len() > 0), r == '~' && alphanumeric(previous):
			value.WriteRune(r)
		default:
			return false
		}
		previous, escaped = r, false
	}
	return !escaped
}

var unescape = strings.NewReplacer(`\$`, "$", "\\`", "`", `\"`, `"`, `\\`, `\`, "\\\n", "").Replace

func doubleQuoted(value *strings.Builder, quoted *syntax.DblQuoted) (known bool) {
	for _, part := range quoted.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			// zsh has more that can follow a dollar than bash has.
			if strings.Contains(strings.NewReplacer(`\\`, "", `\$`, "").Replace(part.Value), "$") {
				return false
			}
			value.WriteString(unescape(part.Value))
		case *syntax.CmdSubst:
			text, ok := quotedText(part)
			if !ok {
				return false
			}
			value.WriteString(text)
		default:
			return false
		}
	}
	return true
}

// quotedText returns the value of $(cat <<'EOF' ... EOF), by which agents quote a long text.
func quotedText(s *syntax.CmdSubst) (text string, ok bool) {
	if s.Backquotes || s.TempFile || s.ReplyVar || len(s.Stmts) != 1 || len(s.Last) > 0 {
		return "", false
	}
	statement := s.Stmts[0]
	call, _ := statement.Cmd.(*syntax.CallExpr)
	alone := !statement.Background && !statement.Negated && len(statement.Comments) == 0 && len(statement.Redirs) == 1
	if !alone || call == nil || len(call.Assigns) > 0 || len(call.Args) != 1 || call.Args[0].Lit() != "cat" {
		return "", false
	}
	document := statement.Redirs[0]
	end, _, sure := literal(document.Word)
	if document.Op != syntax.Hdoc || document.N != nil || !sure || document.Word.Lit() != "" || document.Hdoc == nil {
		return "", false
	}
	text = document.Hdoc.Lit()
	// Here bash also ends the text at a line that only starts with the delimiter. That of macOS may end it at any parenthesis.
	// guard "hook: quoted text cannot end early"
	if strings.Contains("\n"+text, "\n"+end) || runtime.GOOS == "darwin" && strings.Contains(text, ")") {
		return "", false
	}
	return strings.TrimRight(text, "\n"), true
}

// fileName is literal for the target of a redirection, which may start with ~/.
func fileName(word *syntax.Word) (name string, sure bool) {
	if first, ok := word.Parts[0].(*syntax.Lit); ok && strings.HasPrefix(first.Value, "~/") {
		rest := append([]syntax.WordPart{&syntax.Lit{Value: first.Value[1:]}}, word.Parts[1:]...)
		name, _, sure = literal(&syntax.Word{Parts: rest})
		return "~" + name, sure
	}
	name, _, sure = literal(word)
	if strings.HasPrefix(name, "~") { // It was quoted.
		name = "./" + name
	}
	return name, sure
}

// Join returns the canonical form of a command: a space between words, and single quotes only
// around one that needs them, so that quoting can neither hide a word nor fake one.
func Join(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !bare(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'"'"'`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
