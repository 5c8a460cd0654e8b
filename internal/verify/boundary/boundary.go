// Package boundary finds what the calling account could do to an installation.
// It asks the kernel and the broker, opens no secret and writes no file.
package boundary

import (
	"context"
	"os"
	"strings"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts. Unchecked means that nothing was shown, and must not be treated as Fine.
const (
	Fine      Verdict = "fine"
	Finding   Verdict = "finding"
	Unchecked Verdict = "unchecked"
)

// Result is one answer. A check gives a single Fine, or any number of the others.
type Result struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"` // for Unchecked, how to find out
}

// Report is every check's answer for one account.
type Report struct {
	UID       int      `json:"uid"`
	Findings  int      `json:"findings"`
	Unchecked int      `json:"unchecked"`
	Results   []Result `json:"results"`
}

func finding(detail, fix string) Result { return Result{Verdict: Finding, Detail: detail, Fix: fix} }

func unchecked(detail, fix string) Result {
	return Result{Verdict: Unchecked, Detail: detail, Fix: fix}
}

// add records a check, which is fine if it has no problems.
func (r *Report) add(check, fine string, problems ...Result) {
	if len(problems) == 0 {
		problems = []Result{{Verdict: Fine, Detail: fine}}
	}
	for _, p := range problems {
		p.Check = check
		r.Results = append(r.Results, p)
		switch p.Verdict {
		case Finding:
			r.Findings++
		case Unchecked:
			r.Unchecked++
		}
	}
}

// Check examines the installation that a config file describes.
func Check(ctx context.Context, config string) (Report, error) {
	in, err := locate(config)
	if err != nil {
		return Report{}, err
	}
	r := Report{UID: os.Getuid()}
	r.add("account", "is not root or the broker's, and holds no capability", identity(in)...)
	r.add("secrets", "cannot read or change the secrets and record sources", in.secrets.check(readable, changeable)...)
	r.add("ledger", "cannot read or change the ledger, its keys or the vault", in.state.check(readable, changeable)...)
	r.add("config", "cannot change "+in.config.paths[0], in.config.check(changeable)...)
	r.add("policy", "cannot change "+strings.Join(in.policy.paths, ""), in.policy.check(changeable)...)
	r.add("binaries", "cannot change the programs", programs().check(changeable)...)
	r.add("shared.db", "cannot change shared.db or broker.pub, or replace a socket", in.published.check(changeable)...)
	r.add("operator", "the broker refuses this account as an approver and as a launcher, and logs that",
		append(operatorRoles(ctx, in.publicDir), in.killSocket.check(connectable)...)...)
	r.add("groups", "is in no group known to lead to root", groups()...)
	r.add("sudo", "has no use of sudo", sudo(ctx)...)
	r.add("environment", "no variable looks like a provider's key", environment(os.Environ())...)
	return r, nil
}
