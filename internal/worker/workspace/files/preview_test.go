package files

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// patch applies a unified diff of one hunk that has no context.
func patch(t *testing.T, before, diff string) string {
	t.Helper()
	parts := strings.SplitN(diff, "\n", 4)
	var from, removed, to, added int
	if _, err := fmt.Sscanf(parts[2], "@@ -%d,%d +%d,%d @@", &from, &removed, &to, &added); err != nil {
		t.Fatal(diff, err)
	}
	sides := map[byte][]string{}
	last := byte(0)
	for line := range strings.Lines(parts[3]) {
		if line[0] == '\\' {
			end := &sides[last][len(sides[last])-1]
			*end = strings.TrimSuffix(*end, "\n")
			continue
		}
		last = line[0]
		sides[last] = append(sides[last], line[1:])
	}
	lines, start := slices.Collect(strings.Lines(before)), from-min(removed, 1)
	if !slices.Equal(lines[start:start+removed], sides['-']) || len(sides['+']) != added || to-min(added, 1) != start {
		t.Fatalf("the diff does not fit %q:\n%s", before, diff)
	}
	return strings.Join(slices.Replace(lines, start, start+removed, sides['+']...), "")
}

func TestOneHunkTurnsTheOldTextIntoTheNew(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func() (s string) {
		for range random.IntN(9) {
			s += string("ab\n\n"[random.IntN(4)])
		}
		return s
	}
	for range 5000 {
		before, after := text(), text()
		if got := patch(t, before, oneHunk(before, after)); got != after {
			t.Fatalf("%q to %q gives %q", before, after, got)
		}
	}
}

// largest returns pairs of contents that are costly to compare.
func largest() map[string][2][]byte {
	line := append(bytes.Repeat([]byte("a"), 2*maxContent/maxCompared+1), '\n')
	alike := bytes.Repeat(line, maxContent/len(line))
	edited := bytes.Clone(alike)
	for i := 0; i < len(edited); i += 500 * len(line) {
		edited[i] = 'b'
	}
	return map[string][2][]byte{
		"most lines":    {bytes.Repeat([]byte("\n"), maxContent), bytes.Repeat([]byte("a\n"), maxContent/2)},
		"most compared": {alike, edited},
		"one long line": {bytes.Repeat([]byte("a"), maxContent), bytes.Repeat([]byte("b"), maxContent)},
	}
}

func TestTheLargestDiffTakesBoundedMemory(t *testing.T) {
	for name, pair := range largest() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		shown := difference(pair[0], pair[1]).Value
		runtime.ReadMemStats(&after)
		allocated := after.TotalAlloc - before.TotalAlloc
		if allocated > 40*maxContent || !strings.Contains(shown, "\n+") || !strings.Contains(shown, "\n-") {
			t.Errorf("%s: %d MiB for a diff that starts %.80q", name, allocated>>20, shown)
		}
	}
}

func BenchmarkLargestDiff(b *testing.B) {
	for name, pair := range largest() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				difference(pair[0], pair[1])
			}
		})
	}
}
