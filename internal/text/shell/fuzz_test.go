package shell

import (
	"slices"
	"testing"
)

func FuzzLine(f *testing.F) {
	for _, line := range []string{"git status && make -C 'a b' test > out", `sh -c "timeout 5 env a=b rm \$x"`, "git commit -m \"$(cat <<'EOF'\nhi\nEOF\n)\"", "cd a; eval b | c 2>&1"} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		parts, err := Parse(line)
		if err == nil && len(parts) == 0 {
			t.Fatal("a line with no part needs no grant")
		}
		// What a grant is matched against must mean the same command.
		for _, part := range parts {
			if part.Words == nil {
				continue
			}
			again, err := Parse(Join(part.Words))
			if err == nil && again[0].Words != nil && !again[0].More && !slices.Equal(again[0].Words, part.Words) {
				t.Fatalf("%q reads back as %q", part.Words, again[0].Words)
			}
		}
	})
}
