package mcpimport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"countersign/internal/host/account"
	"countersign/internal/host/effects/network"
	"countersign/internal/monitor"
	"countersign/internal/monitor/gate"
	"countersign/internal/request/attach"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/worker/proxy/inside"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const (
	fetchWithin = 10 * time.Minute
	maxFetched  = 2 << 30 // bytes of npm's cache
)

// fetch has npm install a package in a folder. It runs in the sandbox, runs none of the package's scripts, and can only read from the registry.
func (i *Importer) fetch(ctx context.Context, dir, name string) error {
	npm, err := exec.LookPath("/usr/local/bin/npm")
	if err != nil {
		npm, err = exec.LookPath("/usr/bin/npm")
	}
	if err != nil {
		return errors.New("fetching a package needs Node.js and npm below /usr; install them")
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	said, output, err := os.Pipe()
	if err != nil {
		return err
	}
	defer said.Close()
	defer output.Close()
	spec := sandbox.Spec{
		Path: npm, Argv: []string{"npm", "install", "--prefix", "/package", "--registry", i.Registry.String(), "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error", "--", name},
		Dir: "/package", Env: []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/tmp", "LANG=C.UTF-8", "NODE_NO_WARNINGS=1"},
		Binds: []sandbox.Bind{{Source: folder, Path: "/package", Writable: true}}, Hide: i.hidden(), Min: sandbox.Full, Stderr: output,
	}
	disk, err := space.Store(i.Config.Sandboxes()).New(&spec)
	if err != nil {
		return err
	}
	defer disk.Close()
	authority, err := inside.Connect(&spec, attach.Network{})
	if err != nil {
		return err
	}

	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, stop := context.WithTimeout(ctx, fetchWithin)
	defer stop()
	p, err := sandbox.Start(ctx, spec)
	if err != nil {
		return err
	}
	defer p.Socket.Close()
	_ = output.Close()
	helpers.Go(func() { i.proxy.ServeFor(ctx, fetcher, p.Socket, authority) })
	helpers.Go(func() { disk.Watch(ctx, maxFetched, stop) })
	words, _ := io.ReadAll(io.LimitReader(said, 600)) // They are only for the message.
	_, _ = io.Copy(io.Discard, said)
	if exit := p.Wait(); exit.Code != 0 {
		return fmt.Errorf("npm could not fetch %s from %s: %s", name, i.Registry.Origin(), display.Line(strings.Join(strings.Fields(string(words)), " ")))
	}
	return nil
}

var fetcher = policy.Caller{Subject: "npm", Purpose: "fetch"}

// registryPolicy is all that a fetch may do. The administrator has named the registry, so it may have any address.
const registryPolicy = `version = 1
subject.npm = { token = true, purpose = "fetch" }
[[grant]]
id = "registry"
subject = "npm"
purpose = "fetch"
action = "net.connect"
resource = "%s/**"
addresses = ["0.0.0.0/0", "::/0"]
approval = "never"
`

// registryDoor stands in for the broker, which need not be running.
type registryDoor struct{ policy *policy.Policy }

func newRegistryDoor(origin string) (network.Door, error) {
	p, err := policy.Parse("--registry", fmt.Sprintf(registryPolicy, origin), account.Lookup)
	return registryDoor{p}, err
}

func (d registryDoor) Policy() *policy.Policy { return d.policy }

func (d registryDoor) Carry(ctx context.Context, by monitor.Carrier, c monitor.Carried) (client.Answer, error) {
	return d.answer(ctx, by, c), nil
}

func (d registryDoor) answer(ctx context.Context, by monitor.Carrier, c monitor.Carried) client.Answer {
	g := &gate.Gate{Policy: d.policy, Caller: by.Caller, Action: c.Call.Action, Now: time.Now()}
	job := g.Job(c.Call)
	plan, err := c.Effect.Name(job)
	if err == nil {
		job.Plan = plan
		job.Options, err = g.Admit(plan.Resolved)
	}
	if err != nil {
		return client.Answer{Status: client.Denied, Reason: string(reasons.NoGrant), Message: "a fetch can only read from its registry"}
	}
	if _, err := c.Effect.Perform(ctx, job); err != nil {
		return client.Answer{Status: client.Failed, Reason: string(reasons.Unreachable), Message: err.Error()}
	}
	return client.Answer{Status: client.Done}
}
