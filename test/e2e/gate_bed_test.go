//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"countersign/pkg/action"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

const gateCustomer = "+15555550123"

// gateRow is one call, and what it shows when its grant is live. $DIR is the bed's folder, and $SITE its web server.
type gateRow struct {
	action   string // whose grant decides
	resource string // of that grant
	keys     string // more of that grant
	command  string
	signs    []gateSign
	learns   []gateSign // what it takes to learn the real name of its resource, if that is not the one given
}

const (
	gateUSD     = "currency = \"USD\"\n"
	gateDollar  = " --amount 1.00 --currency USD"
	gateDirs    = "dirs = \"$DIR/code\"\n"
	gateProgram = " --dir $DIR/code --workspace write -- ./server"
)

// gateRows needs a row for each action. Those that only concern the ledger have no signs, and are judged by the log.
var gateRows = []gateRow{
	{"stripe.refund", "ch_1", gateUSD, "stripe.refund --charge ch_1" + gateDollar, []gateSign{signStripe}, nil},
	{"stripe.refund", "ch_2", gateUSD, "stripe.refund --charge pi_2" + gateDollar, []gateSign{signIntent, signStripe}, []gateSign{signIntent, signWorker}},
	{"stripe.charge", "cus_1", gateUSD, "stripe.charge --customer cus_1" + gateDollar, []gateSign{signStripe}, nil},
	{"stripe.transfer", "acct_1", gateUSD, "stripe.transfer --destination acct_1" + gateDollar, []gateSign{signStripe}, nil},
	{"message.send", "email", "", "message.send --to buyer@customers.example --subject Hello --body Hello", []gateSign{signSMTP}, nil},
	{"message.send", "sms", "", "message.send --to " + gateCustomer + " --body Hello", []gateSign{signSMS}, nil},
	{"record.read", "order/1", "", "record.read --resource order/1", []gateSign{signSource}, nil},
	{"note.write", "order/1", "", "note.write --resource order/1 --text Hello", []gateSign{signSource}, nil},
	{"net.connect", "$SITE/open", "", "net.connect --url $SITE/open", []gateSign{signWeb}, nil},
	{"secret.use", "web", "", "net.connect --url $SITE/open --secret web", []gateSign{signVault, signWeb}, nil},
	{"secret.use", "program", "", "process.spawn --secret program -- $DIR/bin/true", []gateSign{signVault, signExecutable, signProcess}, nil},
	{"fs.read", "read", "", "fs.read --path read", []gateSign{signFile}, []gateSign{signFolder, signWorker}},
	{"fs.write", "write", "", "fs.write --path write --content new", []gateSign{signFile}, []gateSign{signFolder, signWorker}},
	{"fs.delete", "delete", "", "fs.delete --path delete", []gateSign{signFile}, []gateSign{signFolder, signWorker}},
	{"schedule.create", "fs.read", "", `schedule.create --name new --action fs.read --args {"path":"read"} --every 1d --lasts 2d`, nil, nil},
	{"schedule.modify", "fs.read", "", "schedule.modify --name old --every 2d", nil, nil},
	{"schedule.list", "**", "", "schedule.list", nil, nil},
	{"host.use", "Search", "", "host.use --tool Search --input {}", nil, nil},
	{"process.spawn", "$DIR/bin/true", "", "process.spawn -- $DIR/bin/true", []gateSign{signExecutable, signProcess}, []gateSign{signWorker}},
	{"plugin.install", "new", gateDirs, "plugin.install --name new" + gateProgram, []gateSign{signPlugin, signProcess}, nil},
	{"plugin.update", "other", gateDirs, "plugin.update --name other --env MODE=two" + gateProgram, []gateSign{signPlugin, signProcess}, nil},
	{"plugin.enable", "off", gateDirs, "plugin.enable --name off", []gateSign{signPlugin, signProcess}, nil},
	{"tool.call", "p/echo", "", "tool.call --resource p/echo --args {}", []gateSign{signPlugin, signProcess, signFile}, nil},
	{"tool.call", "p/pay", gateUSD + "amount = \"amount\"\n", `tool.call --resource p/pay --args {"amount":1}`, []gateSign{signPlugin, signFile}, nil},
	{"resource.read", "p/notes://one", "", "resource.read --resource p/notes://one", []gateSign{signPlugin}, nil},
}

func (r gateRow) spec() action.Spec {
	spec, _ := action.Lookup(r.action)
	return spec
}

func (r gateRow) pays() bool { return strings.Contains(r.keys, gateUSD) }

// grant returns the row's grant, which needs a person if held is set or the action always does.
func (r gateRow) grant(resource string, held bool, more string) string {
	approval := "approval = \"never\"\n"
	if held || r.spec().Attended {
		approval = "approval = \"always\"\napprovers = \"oncall\"\n"
	}
	id := slices.IndexFunc(gateRows, func(other gateRow) bool { return other.command == r.command })
	return pluginGrant("row-"+strconv.Itoa(id), "support", r.action, resource, r.keys+approval+more) + "\n"
}

func (r gateRow) live() string { return r.grant(r.resource, false, "") }

// gateGroups returns the rows in two groups, since a secret is used only by a call that has a live grant of its own.
func gateGroups() (asked, implied []gateRow) {
	for _, r := range gateRows {
		if r.spec().Implied {
			implied = append(implied, r)
		} else {
			asked = append(asked, r)
		}
	}
	return asked, implied
}

// gateRules gives the rows of a group the rules that change returns, and the other rows their live grants.
func gateRules(group []gateRow, change func(gateRow) string) string {
	var rules strings.Builder
	for _, r := range gateRows {
		if slices.ContainsFunc(group, func(other gateRow) bool { return other.command == r.command }) {
			rules.WriteString(change(r))
		} else {
			rules.WriteString(r.live())
		}
	}
	return rules.String()
}

// gateBed is an installation that is watched.
type gateBed struct {
	*testbed.Bed
	watch *gateWatch
	run   string // the token of the run that calls are made in, if any
	calls int
}

const gatePolicy = `version = 1
workspace.main.root = "$DIR/ws"
subject.support = { account = 61002, purpose = "work", workspace = "main", max_pending = 100 }
approver.oncall = { account = 61003, phone = "` + testbed.Phone + `", texts_per_hour = 1000 }
records.order = { source = "$DIR/records/orders.csv", key = "id" }
secret.web.origins = ["$SITE"]
secret.spare.origins = ["$SITE"]
secret.program = { executables = ["$DIR/bin/true"], env = "KEY" }
[[egress]]
to = ["*@customers.example", "` + gateCustomer + `"]
`

// bareGateBed has no plugin and no schedule, and its broker has not started.
func bareGateBed(t *testing.T) *gateBed {
	t.Parallel()
	needBubblewrap(t)
	b := &gateBed{Bed: testbed.New(t, "")}
	b.watch = newGateWatch(b.Bed)
	b.Stripe.AddPaymentMethod("cus_1", "pm_1", simulator.CardSucceeds)
	b.Stripe.AddAccount("acct_1")
	b.Mkdir("ws", testbed.Broker, 0o755)
	for _, name := range []string{"read", "write", "delete"} {
		b.Write("ws/"+name, "old", testbed.Broker, 0o644)
	}
	b.Write("records/orders.csv", "id,total\n1,10.00\n", testbed.Broker, 0o600)
	program, err := os.ReadFile("/usr/bin/true")
	b.Must(err)
	b.Write("bin/true", string(program), testbed.Admin, 0o755)
	for _, name := range []string{"web", "program", "spare", "renewed"} {
		set := b.Command(testbed.Admin, "broker", "secret", "set", name)
		set.Stdin = strings.NewReader("the value of " + name)
		b.Finish(set).Want(0)
	}
	return b
}

// newGateBed has all that the rows act on, and has spent 5.00 USD today.
func newGateBed(t *testing.T) *gateBed {
	b := bareGateBed(t)
	server, err := toolServer()
	b.Must(err)
	b.Write("code/server", string(server), testbed.Admin, 0o755)
	b.write(gatePolicy + gateRules(nil, nil) + pluginGrant("setup", "support", "plugin.install", "*", gateDirs+`approvers = "oncall"`))
	b.Start()
	for _, command := range []string{
		"plugin.install --name p" + gateProgram, "plugin.install --name other" + gateProgram, "plugin.install --name off" + gateProgram,
		`schedule.create --name old --action fs.read --args {"path":"read"} --every 1d --lasts 9d`,
	} {
		id := b.ask(command).Want(5).ID
		b.Approve(id)
		b.Request("wait", id).Want(0)
	}
	b.Run(testbed.Admin, "broker", "plugin", "disable", "off", "--by", "admin").Want(0)
	b.Refund("ch_1", "5.00").Want(0)

	for name, sign := range map[string]gateSign{"ws": signFile, "records": signSource, "code": signPlugin, "bin": signExecutable, "state/vault": signVault} {
		b.watch.folder(name, sign)
	}
	return b
}

func (b *gateBed) expand(text string) string {
	return strings.NewReplacer("$DIR", b.Dir, "$SITE", b.watch.site.URL).Replace(text)
}

func (b *gateBed) write(policy string) {
	b.Write("etc/policy.toml", b.expand(policy), testbed.Admin, 0o644)
}

// apply restarts the broker under a policy, so that nothing is left in a cache and no plugin is running.
func (b *gateBed) apply(policy string) {
	b.T.Helper()
	b.Stop(syscall.SIGTERM)
	b.write(policy)
	applyAsAdmin(b.Bed).Want(0)
	b.Start()
	b.run = ""
}

// ask gives each call a key of its own, so that none is answered as a repeat.
func (b *gateBed) ask(command string) testbed.Result {
	b.calls++
	words := strings.Fields(b.expand(command))
	cmd := b.Command(testbed.Agent, "request", slices.Insert(words, 1, "--json", "--key", fmt.Sprint(b.calls))...)
	if b.run != "" {
		cmd.Env = append(cmd.Env, "COUNTERSIGN_RUN="+b.run)
	}
	return b.Finish(cmd)
}

func (b *gateBed) kill(more ...string) {
	b.T.Helper()
	b.Run(testbed.Admin, "kill", append([]string{"--by", "admin"}, more...)...).Want(0)
}

func (b *gateBed) resume(more ...string) {
	b.T.Helper()
	b.Run(testbed.Admin, "kill", append([]string{"resume", "--by", "admin"}, more...)...).Want(0)
}
