//go:build linux

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"countersign/internal/worker"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

const witnessToken = "the-token-of-the-witness"

// everyKind gives, for each kind of worker, all that its code may reach.
var everyKind = map[worker.Kind][]string{
	worker.Stripe:      {"use the network"},
	worker.Codes:       {"use the network"},
	worker.SMS:         {"use the network"},
	worker.Email:       {"use the network"},
	worker.Egress:      {"use the network"},
	worker.Checkpoints: {"use the network"},
	worker.Notices:     {"use the network"},
	worker.Issuers:     {"use the network"},
	worker.OAuth:       {"use the network"},
	worker.Services:    {"use the network"},
	worker.Database:    {"use the network"},
	worker.Schemas:     nil,
	worker.Workspace:   {"read the workspace", "write the workspace"},
	worker.Records:     {"read the records"},
	worker.Plugin:      nil,
	worker.Metrics:     nil,
}

// useEveryWorker restarts the broker with metrics and checkpoints, and has a worker of each kind do its job.
func useEveryWorker(b *gateBed) {
	b.T.Helper()
	b.Stop(syscall.SIGTERM)
	witness := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	b.T.Cleanup(witness.Close)
	b.Write("etc/witness.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: witness.Certificate().Raw})), testbed.Admin, 0o644)
	b.Write("etc/witness-token", witnessToken, testbed.Broker, 0o600)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	b.Must(err)
	b.Must(free.Close())
	b.Edit(b.Config, "[twilio]", fmt.Sprintf("metrics = %q\n[checkpoints]\nurl = %q\ntoken = \"file:witness-token\"\nca_file = \"witness.pem\"\n[twilio]", free.Addr(), witness.URL))
	b.AddSlack()
	b.AddGateway(testbed.Origin)
	b.Start()
	b.apply(gatePolicy + gateRules(nil, nil) + pluginGrant("renewed", "support", "secret.use", "renewed", `approval = "never"`) +
		pluginGrant("service", "support", "tool.call", "desk/*", `approval = "never"`) + pluginGrant("live", "support", "record.read", "live/*", "") + `
[service.desk]
url = "$SITE"
tool.open.request = "GET /open"
[records.live]
source = "vault:program"
query = "SELECT $1"
[secret.renewed]
origins = ["$SITE"]
oauth = { token_url = "$SITE/token", client_id = "shop" }
[subject.hosted]
oidc = { issuer = "$SITE", audience = "countersign", subject = "agent" }
`)
	// Neither the database, the issuer nor the token's URL can answer, but their workers are asked.
	b.ask("record.read --resource live/1")
	b.ask("net.connect --url $SITE/open --secret renewed")
	address, _ := b.StartGateway("127.0.0.1:0")
	part := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(b.expand(text))) }
	token := part(`{"alg":"RS256"}`) + "." + part(`{"iss":"$SITE","aud":"countersign","sub":"agent"}`) + ".c2ln"
	b.Run(testbed.Stranger, "/usr/bin/curl", "--oauth2-bearer", token, "http://"+address+"/v1/grants").Want(0)
	for _, command := range []string{
		"stripe.refund --charge ch_1" + gateDollar,
		"message.send --to buyer@customers.example --subject Hello --body Hello",
		"message.send --to " + gateCustomer + " --body Hello",
		"net.connect --url $SITE/open --secret web",
		"record.read --resource order/1",
		"fs.write --path write --content new",
		"tool.call --resource p/echo --args {}",
		"tool.call --resource desk/open",
	} {
		b.ask(command).Want(0)
	}
	b.Approve(b.ask("schedule.modify --name old --every 2d").Want(5).ID).Want(0)
	for kind := range everyKind {
		b.Worker(kind)
	}
}

func TestCodeInAWorkerReachesOnlyWhatItsJobNeeds(t *testing.T) {
	b := newGateBed(t)
	b.Write("other/file", "another's", testbed.Broker, 0o600)
	b.BrokerProgram = filepath.Join(b.Dir, "subverted")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", b.BrokerProgram, "./testdata/subverted")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	useEveryWorker(b)

	type finding struct {
		Msg                        string
		Kind                       worker.Kind
		Before, After, Environment []string
	}
	findings := map[worker.Kind]finding{}
	b.Eventually("each worker has tried", func() bool {
		for line := range strings.Lines(b.BrokerLog()) {
			var f finding
			if json.Unmarshal([]byte(line), &f) == nil && f.Msg == "subverted" {
				findings[f.Kind] = f
			}
		}
		return len(findings) == len(everyKind)
	})
	for kind, f := range findings {
		// Where the kernel keeps a child from its parent's memory anyway, those two attempts fail from the start.
		const attempts, aboutMemory = 29, 2
		if len(f.Before) < attempts-aboutMemory {
			t.Errorf("before it was confined, the %s worker could only %q, so the test proves too little", kind, f.Before)
		}
		if slices.Sort(f.After); !slices.Equal(f.After, everyKind[kind]) {
			t.Errorf("the %s worker can %q, want %q", kind, f.After, everyKind[kind])
		}
		if len(f.Environment) > 0 {
			t.Errorf("the %s worker has the environment %q", kind, f.Environment)
		}
	}
}

// writableMemory returns all of a process's memory that is not its program.
func writableMemory(b *testbed.Bed, pid int) (all []byte) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	b.Must(err)
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	b.Must(err)
	defer memory.Close()
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		var mode string
		_, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &mode)
		if err != nil || !strings.HasPrefix(mode, "rw") {
			continue
		}
		part := make([]byte, end-start)
		n, _ := memory.ReadAt(part, start)
		all = append(all, part[:n]...)
	}
	return all
}

func TestAWorkerHoldsOnlyItsOwnSecret(t *testing.T) {
	b := newGateBed(t)
	useEveryWorker(b)
	keyFile, err := os.ReadFile(filepath.Join(b.State, "signing.key"))
	b.Must(err)
	vaultKey, err := os.ReadFile(filepath.Join(b.State, "vault.key"))
	b.Must(err)
	signingKey := strings.Fields(string(keyFile))[2]
	// The secrets of the egress and OAuth workers are garbage once their job is done, so they may or may not still be there.
	holders := map[string][]worker.Kind{
		simulator.StripeKey:                 {worker.Stripe},
		simulator.TwilioAuthToken:           {worker.Codes, worker.SMS},
		simulator.SMTPPassword:              {worker.Email},
		simulator.SlackBotToken:             {worker.Notices},
		witnessToken:                        {worker.Checkpoints},
		"the value of web":                  {worker.Egress},
		"the value of renewed":              {worker.OAuth},
		"the value of spare":                nil,
		signingKey:                          nil,
		strings.TrimSpace(string(vaultKey)): nil,
	}
	for kind := range everyKind {
		memory := writableMemory(b.Bed, b.Worker(kind))
		for secret, kinds := range holders {
			has, own := bytes.Contains(memory, []byte(secret)), slices.Contains(kinds, kind)
			if has && !own || !has && own && kind != worker.Egress && kind != worker.OAuth {
				t.Errorf("the %s worker: holding %.12s... is %v", kind, secret, has)
			}
		}
	}
}

// connections returns how many TCP connections a process has, leaving aside sockets that listen.
func connections(b *testbed.Bed, pid int) (n int) {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/tcp", pid))
	b.Must(err)
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	b.Must(err)
	var open []string
	for _, path := range descriptors {
		target, _ := os.Readlink(path)
		open = append(open, target)
	}
	for line := range strings.Lines(string(table)) {
		const state, inode, listening = 3, 9, "0A"
		if f := strings.Fields(line); f[state] != listening && slices.Contains(open, "socket:["+f[inode]+"]") {
			n++
		}
	}
	return n
}

func TestTheMonitorHasNoConnectionToAProvider(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	held, result := refundInFlight(b, simulator.HoldBefore)
	if monitor, stripe := connections(b, b.PID()), connections(b, b.Worker(worker.Stripe)); monitor != 0 || stripe == 0 {
		t.Errorf("during a refund, the monitor has %d connections and its worker %d", monitor, stripe)
	}
	held.Release()
	(<-result).Want(0)
}

func TestAReplacedSourceOrWorkspaceIsStillServed(t *testing.T) {
	b := newGateBed(t)
	b.ask("record.read --resource order/1").Want(0, "10.00")
	b.ask("fs.read --path read").Want(0, "old")

	b.Must(os.Rename(b.Write("records/next.csv", "id,total\n1,20.00\n", testbed.Broker, 0o600), filepath.Join(b.Dir, "records/orders.csv")))
	b.Must(os.Rename(filepath.Join(b.Dir, "ws"), filepath.Join(b.Dir, "moved")))
	b.Write("ws/read", "newer", testbed.Broker, 0o644)
	b.ask("record.read --resource order/1").Want(0, "20.00")
	b.ask("fs.read --path read").Want(0, "newer")
	// The workers that they replaced are gone.
	b.Worker(worker.Records)
	b.Worker(worker.Workspace)
}

func TestASourceThatLeadsToTheBrokersOwnFilesIsNotOpened(t *testing.T) {
	b := newGateBed(t)
	source, secret := filepath.Join(b.Dir, "records/orders.csv"), b.Write("state/private.csv", "id,total\n1,77.00\n", testbed.Broker, 0o600)
	b.Must(os.Rename(source, source+".real"))
	for _, target := range []string{secret, filepath.Join(b.State, "ledger.db"), filepath.Join(b.Dir, "etc/stripe-key")} {
		b.Must(os.Symlink(target, source))
		b.ask("record.read --resource order/1").Want(6, "source_unreadable")
		b.Must(os.Remove(source))
	}
	locks, err := os.ReadFile("/proc/locks")
	b.Must(err)
	if !regexp.MustCompile(fmt.Sprintf(`POSIX +ADVISORY +READ +%d `, b.PID())).Match(locks) {
		t.Errorf("the broker has lost its locks on the ledger:\n%s", locks)
	}
	b.Must(os.Symlink(source+".real", source))
	b.ask("record.read --resource order/1").Want(0, "10.00")
}

func TestHealthSaysWhenNoWorkerCanStart(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	program, err := os.ReadFile(filepath.Join(testbed.Bin, "broker"))
	b.Must(err)
	b.BrokerProgram = b.Write("broker", string(program), testbed.Admin, 0o755)
	b.Eventually("the copy can be run", func() bool { return exec.Command(b.BrokerProgram, "--version").Run() == nil })
	b.Start()
	b.Must(os.Chmod(b.BrokerProgram, 0o700))
	b.Run(testbed.Admin, "broker", "health").Want(1, "no worker can be started")

	b.Must(os.Chmod(b.BrokerProgram, 0o755))
	b.Eventually("it is well again", func() bool { return b.Run(testbed.Admin, "broker", "health").Exit == 0 })
	b.Refund("ch_1", "1.00").Want(0)
}
