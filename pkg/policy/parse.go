package policy

import (
	"cmp"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"countersign/internal/text/address"
	"countersign/internal/text/service"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
)

// NoAccount is the uid of an account that this host lacks. No caller has it.
const NoAccount = math.MaxUint32

// Accounts finds the uid of an account's name.
type Accounts func(name string) (uid uint32, err error)

// Elsewhere returns Accounts for a policy that may be meant for other hosts too: a name that a lacks is NoAccount, not an error.
func Elsewhere(a Accounts) Accounts {
	return func(name string) (uint32, error) {
		if uid, err := a(name); err == nil {
			return uid, nil
		}
		return NoAccount, nil
	}
}

type parser struct {
	*Policy
	accounts    Accounts
	ids         map[string]bool
	usedSecrets map[string]bool // by services
	repeats     map[string]int  // how many sections have had each title
}

// Parse reads and checks a policy. Each error names the file, its line and what to change.
func Parse(name, source string, accounts Accounts) (*Policy, error) {
	file, top, err := tomlfile.Parse(name, source)
	if err != nil {
		return nil, err
	}
	p := parser{accounts: accounts, ids: map[string]bool{}, usedSecrets: map[string]bool{}, repeats: map[string]int{}, Policy: &Policy{
		Subjects: map[string]*Subject{}, Approvers: map[string]*Approver{}, Workspaces: map[string]*Workspace{},
		Launchers: map[string]*Launcher{}, Records: map[string]*Records{}, Secrets: map[string]*Secret{},
		byUID: map[uint32]*Subject{}, launcherByUID: map[uint32]*Launcher{}, remotes: map[string]*Remote{},
		services: map[string]*service.Service{}, values: top.Values(), file: file, sections: map[string]*section{},
	}}
	switch version := top.Int("version", 1, 0); {
	case !top.Has("version"):
		top.Errorf("version", "version is missing; start the file with version = 1")
	case version > 1:
		top.Errorf("version", "this program reads version 1, not %d; upgrade Countersign", version)
	}
	top.Named("workspace", p.workspace)
	top.Named("subject", p.subject)
	top.Named("approver", p.approver)
	p.findPeople()
	top.Named("launcher", p.launcher)
	top.Named("records", p.records)
	inFiles := p.readServices(top)
	top.Named("secret", p.secret)
	top.List("grant", p.grant)
	top.List("tools", p.tools)
	top.List("limit", p.limit)
	top.List("egress", p.egress)
	if t := top.Table("admin"); t != nil {
		p.admin(t)
	}
	p.checkServices()
	p.checkSources()
	p.addStandIns(top)
	if err := cmp.Or(inFiles, file.Err()); err != nil {
		return nil, err
	}
	p.buildIndex()
	return p.Policy, nil
}

// Where returns "file:line" for a path into the policy's source, such as "grant", 0, "action".
func (p *Policy) Where(path ...any) string { return p.file.Where(path...) }

// ValidName reports whether s can name a subject, an approver or the like.
// Names reach phones, terminals and the log as they are.
func ValidName(s string) bool {
	return s != "" && len(s) <= 64 && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("_-.@", r)
	})
}

func checkName(t *tomlfile.Table, key, name string) string {
	if !ValidName(name) && (name != "" || key == "") {
		t.Errorf(key, "%.70q is not a valid name: use up to 64 letters, digits and _ - . @ (there are no wildcards)", name)
	}
	return name
}

// refer checks that name, if set, is defined in a [kind.NAME] table.
func refer[T any](t *tomlfile.Table, key, kind, name string, defined map[string]T) string {
	if _, ok := defined[name]; !ok && name != "" {
		hint := tomlfile.Hint(func() string {
			if len(defined) == 0 {
				return "add [" + kind + ".NAME]"
			}
			return "the nearest is " + strconv.Quote(tomlfile.Nearest(name, slices.Sorted(maps.Keys(defined))))
		})
		t.Errorf(key, "there is no %s %.70q; %s", kind, name, hint)
	}
	return name
}

func (p parser) account(t *tomlfile.Table) (name string, uid uint32) {
	t.Require("account")
	if n, ok := t.Get("account").(int64); ok {
		name = strconv.FormatInt(n, 10)
	} else {
		name = t.String("account")
	}
	if name == "" {
		return "", NoAccount
	}
	if n, err := strconv.ParseUint(name, 10, 32); err == nil {
		return name, uint32(n)
	}
	uid, err := p.accounts(name)
	if err != nil {
		t.Errorf("account", "this host has no account %.70q; create it, or give a numeric uid", name)
		return name, NoAccount
	}
	return name, uid
}

func (p parser) workspace(name string, t *tomlfile.Table) {
	t.Require("root")
	w := &Workspace{Name: checkName(t, "", name), Root: t.String("root"), Disposable: t.Bool("disposable")}
	if w.Root != "" && !filepath.IsAbs(w.Root) {
		t.Errorf("root", "root must be an absolute path")
	}
	w.Root = filepath.Clean(w.Root)
	p.Workspaces[name] = w
	p.section("workspace", name, t, nil)
}

func (p parser) subject(name string, t *tomlfile.Table) {
	s := &Subject{
		Name:              checkName(t, "", name),
		Purpose:           checkName(t, "purpose", t.String("purpose")),
		Workspace:         refer(t, "workspace", "workspace", t.String("workspace"), p.Workspaces),
		Confined:          t.Bool("confined"),
		RequestsPerMinute: t.Int("requests_per_minute", 1, 600),
		MaxPending:        t.Int("max_pending", 1, 20),
		RunFor:            t.Duration("run_for", time.Hour),
		RunActions:        t.Int("run_actions", 1, 100),
		ObserveUntil:      moment(t, "observe_until"),
	}
	readAllowances(t, s)
	onlyInRuns(t, s, "run_for", "run_actions")
	s.Account, s.UID, s.Remote = p.knownBy(t, SubjectHolder(name))
	if other := p.byUID[s.UID]; other != nil {
		t.Errorf("account", "subjects %s and %s share an account, so the kernel cannot tell them apart; give each its own", other.Name, name)
	} else if s.UID != NoAccount {
		p.byUID[s.UID] = s
	}
	p.Subjects[name] = s
	p.section("subject", name, t, bounds{
		"requests_per_minute": s.RequestsPerMinute, "max_pending": s.MaxPending, "run_for": int64(s.RunFor), "run_actions": s.RunActions,
		"operations_per_minute": s.OperationsPerMinute, "work_per_minute": int64(s.WorkPerMinute),
		"max_unknown": s.MaxUnknown, "max_stored": s.MaxStored, "bytes_per_day": s.BytesPerDay,
		// guard "narrowing: observing is a widening"
		"observe_until": s.ObserveUntil.UnixMilli(),
	})
}

// readAllowances reads a subject's allowances. Two defaults rise with its rate
// of requests, so that raising the rate alone does not run into them.
func readAllowances(t *tomlfile.Table, s *Subject) {
	const minutesPerDay, bytesPerRequest = 24 * 60, 4 << 10
	rate := min(max(s.RequestsPerMinute, 600), 1<<30)
	s.OperationsPerMinute = t.Int("operations_per_minute", 1, 10*rate)
	s.BytesPerDay = t.Bytes("bytes_per_day", rate*minutesPerDay*bytesPerRequest)
	s.WorkPerMinute = t.Duration("work_per_minute", 30*time.Second)
	s.MaxUnknown = t.Int("max_unknown", 1, 100)
	s.MaxStored = t.Bytes("max_stored", 256<<20)
}

func (p parser) egress(t *tomlfile.Table) {
	e := &Egress{Release: lower(t.Strings("release")), From: patterns(t, "from")}
	if e.From == nil {
		t.Require("to")
	} else if !t.Has("to") {
		e.To = []Pattern{"*"}
	}
	for _, source := range e.From {
		if !strings.Contains(string(source), "/") {
			t.Errorf("from", `from names records or tools, such as "order/*", so %.70q matches none`, source)
		}
	}
	for _, to := range t.Strings("to") {
		to = strings.ToLower(strings.TrimSpace(to))
		if strings.HasPrefix(to, "+") && !strings.Contains(to, "@") {
			to = address.CompactPhone(to)
		}
		if strings.ContainsAny(to, ",; ") {
			t.Errorf("to", `to holds several destinations in one string; write them as a list, such as ["a@x.example", "b@x.example"]`)
		}
		e.To = append(e.To, Pattern(to))
	}
	p.Egress = append(p.Egress, e)
	p.section("egress", cmp.Or(strings.Join(t.Strings("to"), ", "), "from "+strings.Join(t.Strings("from"), ", ")), t, nil).position = len(p.Egress) - 1
}

func (p parser) admin(t *tomlfile.Table) {
	p.Admin = &Grant{
		ID: "admin", Action: action.ModifyPolicy, Resources: []Pattern{"**"}, Approval: Always,
		Ceilings:     Ceilings{MaxAmount: Unlimited, PerDay: Unlimited, PerRun: Unlimited, calls: anyCalls},
		ApproveAbove: -1, UnattendedPerDay: -1, QuorumAbove: -1,
	}
	p.Admin.Methods = methods(t)
	p.approvers(t, p.Admin)
	p.section("admin", "", t, nil)
}
