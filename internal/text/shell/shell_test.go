package shell

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// spell writes parts as "a b; >f; ?", where ? is a script, ... stands for unknown words, and inner parts are in brackets.
func spell(parts []Part) string {
	var all []string
	for _, p := range parts {
		text := Join(p.Words)
		switch {
		case p.Write:
			text = ">" + p.File
		case p.File != "":
			text = "<" + p.File
		case p.Words == nil:
			text = "?"
		case p.More:
			text += " ..."
		}
		if p.Inner != nil {
			text += " [" + spell(p.Inner) + "]"
		}
		all = append(all, text)
	}
	return strings.Join(all, "; ")
}

func TestLineIsItsCommandsAndRedirections(t *testing.T) {
	for line, want := range map[string]string{
		" git \t status ":                      "git status",
		`g"it" 'diff' --out"put"=x`:            "git diff --output=x",
		`git commit -m "it's; a > b"`:          `git commit -m 'it'"'"'s; a > b'`,
		`git log HEAD~1 '' '$(x)' été`:         "git log HEAD~1 '' '$(x)' été",
		"a && b || c | d; (e) & { f; }\ng":     "a; b; c; d; e; f; g",
		"a < in > out 2>> ~/log 2>&1 <> both":  "a; <in; >out; >~/log; <both; >both",
		"a > /dev/null <<'E'\n$(b)\nE":         "a",
		"a <<E\n$(b)\nE":                       "a; b; ?",
		"a \"$(cat <<'E'\nx; $y\nE\n)\"":       "a 'x; $y'",
		"a \"$(cat <<'E'\nE); b; (\nE\n)\"":    "a ...; cat; ?",
		"a $(b c)":                             "a ...; b c; ?",
		"a <(b) `c`":                           "a ...; b; c; ?",
		"for i in 1; do git push $i; done":     "git push ...; ?",
		"if a; then b; fi":                     "a; b; ?",
		"a\nb; )":                              "a; b; ?",
		"cd sub && a > f":                      "cd sub; a; ?",
		"cd sub && a > /f":                     "cd sub; a; >/f",
		`\git push`:                            "git push; ?",
		"bash -lc 'a; b > f'":                  "bash -lc 'a; b > f' [a; b; >f]",
		"eval a b":                             "eval a b [a b]",
		"/usr/bin/git -C d -c k=v push origin": "/usr/bin/git -C d -c k=v push origin [git -C d -c k=v push origin [git push origin]]",
		"nohup a":                              "nohup a [a]",
	} {
		if parts, err := Parse(line); spell(parts) != want || err != nil {
			t.Errorf("%q: got %q, %v", line, spell(parts), err)
		}
	}
}

func isScript(parts []Part) bool {
	return slices.ContainsFunc(parts, func(p Part) bool { return p.Words == nil && p.File == "" })
}

func TestWhatIsNotSureIsAScript(t *testing.T) {
	for _, line := range []string{
		"", " ", "ls\rx", "ls $A", "A=b ls", "A+=b ls", "ls {a,b}", "ls *", "ls ?", "ls [a]", "ls ~", "ls a=~", "ls =x", `ls \; x`, "ls #x", "ls 'x", `ls "x`,
		"ls $'x'", "ls\u00a0x", "ls \u202e", "ls \x00", "ls \xff", "'git status'", "%1", "ls > $F", "ls > *", "ls >&f", "ls {fd}> f", "f() { ls; }", "ls $((1))",
		"[[ a ]]", "export A=b", "coproc ls", "time ls", "ls <<< $A", `ls "$[1]"`, "while ls; do ls; done",
	} {
		if parts, _ := Parse(line); !isScript(parts) {
			t.Errorf("%q counts as sure: %s", line, spell(parts))
		}
	}
}

func TestLineThatIsTooLargeIsRefused(t *testing.T) {
	for _, line := range []string{strings.Repeat("a;", maxParts+1), strings.Repeat("(", 500_000), strings.Repeat("$(", 500_000), strings.Repeat("a|", 500_000) + "a"} {
		if _, err := Parse(line); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%.20q: %v", line, err)
		}
	}
	if parts, err := Parse(strings.Repeat("a;", maxParts)); len(parts) != maxParts || err != nil {
		t.Errorf("%d parts, %v", len(parts), err)
	}
}

func TestShellsReadASureLineAsTheSameCommands(t *testing.T) {
	const show = `printf '<%s>' x `
	pieces := append(strings.Split(`a|b1| | |	|'|"|''|=|~|:|-|%|é|'a b'|"a'b"|'$a'|'*'|$|\|*|{|}|,|#|!|"\$"|"\a"`, "|"), ";"+show, "&&"+show, "\n"+show, "\"$(cat <<'E'\n", "\nE\n)\"", "\"$(cat <<'E'\n'$a\nE\n)\"")
	generate := rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 7)
	var script strings.Builder
	var lines, want []string
	for seed := range 6000 {
		line := show + strings.Join(generate.Example(seed), "")
		parts, _ := Parse(line)
		if slices.ContainsFunc(parts, func(p Part) bool { return len(p.Words) < 3 }) { // A script, or an accident of quoting.
			continue
		}
		printed := ""
		for _, p := range parts {
			printed += "<" + strings.Join(p.Words[2:], "><") + ">"
		}
		script.WriteString(line + "\necho @\n")
		lines, want = append(lines, line), append(want, printed)
	}
	for _, shell := range []string{"sh", "bash"} {
		cmd := exec.Command(shell)
		cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader(script.String())
		out, err := cmd.CombinedOutput()
		for i, got := range strings.Split(strings.TrimSuffix(string(out), "@\n"), "@\n") {
			if got != want[i] {
				t.Fatalf("%s read %q as %q, not %q", shell, lines[i], got, want[i])
			}
		}
		if err != nil || len(lines) < 500 {
			t.Errorf("%s: %d lines, %v", shell, len(lines), err)
		}
	}
}
