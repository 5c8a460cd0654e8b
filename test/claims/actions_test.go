package claims

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"countersign/pkg/action"
)

var update = flag.Bool("update", false, "write docs/reference/actions.md again")

const actionsHead = `# Actions

Each is an ` + "`action`" + ` for a [grant](policy.md) and, but for ` + "`secret.use`" + `, a command of ` + "`countersign-request`" + ` and an MCP tool.
What is bold is required, and "…" marks a flag that repeats. A value holds 256 bytes unless its size is shown, and ` + "`--reason`" + ` 2,000.
` + "`--help`" + ` explains every flag. A grant key with a number is a ceiling, which a limit can lower.

<!-- Written from pkg/action by: go test ./test/claims -update -->

| Action | Does | Flags | Grant keys, and defaults |
|---|---|---|---|
`

func size(n int64) string {
	switch {
	case n%(1<<20) == 0:
		return fmt.Sprint(n>>20, "MiB")
	case n%(1<<10) == 0:
		return fmt.Sprint(n>>10, "KiB")
	}
	return fmt.Sprint(n)
}

func flagsOf(spec action.Spec) (cells []string) {
	for _, arg := range spec.Args {
		if arg.Kind == action.Reason || spec.Implied {
			continue
		}
		cell := "`--" + arg.Name + "`"
		if arg.Trailing {
			cell = "`-- " + strings.ToUpper(arg.Name) + "`"
		}
		if arg.Required {
			cell = "**" + cell + "**"
		}
		if arg.List {
			cell += "…"
		}
		if arg.Max > 0 {
			cell += " (" + size(int64(arg.Max)) + ")"
		}
		cells = append(cells, cell)
	}
	return cells
}

func keysOf(spec action.Spec) (cells []string) {
	if spec.Named {
		cells = append(cells, "**`resource`**")
	}
	if spec.Money {
		cells = append(cells, "**`currency`**")
	}
	for _, o := range spec.Options {
		cell := "`" + o.Name + "`"
		switch d := time.Duration(o.Default) * time.Millisecond; {
		case o.Kind == action.Count:
			cell += fmt.Sprint(" ", o.Default)
		case o.Kind == action.Bytes:
			cell += " " + size(o.Default)
		case o.Kind == action.Duration && d >= 24*time.Hour:
			cell += fmt.Sprint(" ", d.Hours()/24, "d")
		case o.Kind == action.Duration:
			cell += fmt.Sprint(" ", d.Seconds(), "s")
		}
		cells = append(cells, cell)
	}
	return cells
}

func TestActionsPageIsTheTableOfActions(t *testing.T) {
	page := actionsHead
	for _, spec := range action.All() {
		does := spec.Summary
		if spec.Attended {
			does += ". Always needs a person"
		}
		page += fmt.Sprintf("| `%s` | %s | %s | %s |\n", spec.Name, does, strings.Join(flagsOf(spec), ", "), strings.Join(keysOf(spec), ", "))
	}
	const path = root + "/docs/reference/actions.md"
	if *update {
		if err := os.WriteFile(path, []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); string(got) != page {
		t.Error("docs/reference/actions.md is out of date; run go test ./test/claims -update", err)
	}
}
