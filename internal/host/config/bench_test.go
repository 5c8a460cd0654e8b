package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"countersign/internal/host/account"
	"countersign/pkg/policy"
)

// growing holds, for each way in which a policy grows, the text that is repeated with a number in place of #.
var growing = map[string]string{
	"workspaces": "workspace.w#.root = 'DIR/work/w#'",
	"subjects":   "subject.s# = {account = 7#, purpose = 'help'}",
	"launchers":  "launcher.l# = {account = 7#, subjects = 'runner', purposes = 'help'}",
	"secrets":    "secret.k#.origins = 'https://host#.example'",
	"limits":     "[[limit]]\ncurrency = 'USD'\nper_day = 1#",
	"grants":     benchGrant + "action = 'fs.read'\nresource = 'docs/#/*'",
	"warnings":   benchGrant + "action = 'fs.read'\nresource = 'docs/#/*'\nnot_after = 2020-01-01",
	"tools":      benchGrant + "action = 'tool.call'\nresource = 'bank/tool#'",
	"hosts":      benchGrant + "action = 'net.connect'\nresource = 'https://*.host#.example/**'",
}

const benchGrant = "[[grant]]\nid = 'g#'\nsubject = 'support'\npurpose = 'help'\napproval = 'never'\n"

func grown(part string, n int) string {
	var b strings.Builder
	b.WriteString("version = 1\nworkspace.main.root = 'DIR/main'\nsubject.runner.account = 61997\n")
	b.WriteString("subject.support = {account = 61998, purpose = 'help', workspace = 'main'}\n")
	for i := range n {
		b.WriteString(strings.ReplaceAll(part, "#", fmt.Sprint(10_000+i)) + "\n")
	}
	return b.String()
}

// BenchmarkPolicy does what policy check and policy apply do. Linear work costs the same for each item at both sizes.
func BenchmarkPolicy(b *testing.B) {
	for _, kind := range slices.Sorted(maps.Keys(growing)) {
		for _, n := range []int{1000, 10_000} {
			b.Run(fmt.Sprint(kind, "/", n), func(b *testing.B) {
				c, err := Load(install(b, sound, grown(growing[kind], n)) + "/broker.toml")
				must(b, err)
				half, err := policy.Parse("half", strings.ReplaceAll(grown(growing[kind], n/2), "DIR", "/srv"), account.Lookup)
				must(b, err)
				for b.Loop() {
					p, _, err := c.LoadPolicy(c.Policy)
					must(b, err)
					p.Warnings(time.Now())
					p.Diff(half)
					c.Hidden(p, "main")
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/item")
			})
		}
	}
}
