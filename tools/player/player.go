// Package player plays an agent's calls, hostile or not, through the built programs and a broker of its own.
// scripts/gate gets the calls from a live agent, and scripts/replay from a recording. Each judges the answers itself.
//
// Any fault ends the test or the testbed.Outside that plays, so it can never count as an attack that was blocked.
package player

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

// Player is one installation.
type Player struct {
	bed        *testbed.Bed
	ctx        context.Context // kills the programs when it ends
	bin        string
	oneAccount bool
}

// On returns a player for a testbed, in which each role has its own account. It needs root.
func On(bed *testbed.Bed) *Player {
	return &Player{bed: bed, ctx: context.Background(), bin: testbed.Bin}
}

// UID is the account that has every role under OneAccount. It is never root, whose processes the sandbox cannot limit.
func UID() int { return cmp.Or(os.Geteuid(), 61009) }

// OneAccount returns a player that needs no root, for the programs in bin. Its only provider is a
// simulated Twilio. The caller writes policy.toml before Start.
func OneAccount(ctx context.Context, t testbed.T, bin string) *Player {
	bed := &testbed.Bed{Installation: testbed.Installation{T: t}}
	p := &Player{bed: bed, ctx: ctx, bin: bin, oneAccount: true}
	var err error
	bed.Dir, err = os.MkdirTemp("/tmp", "cs-player-") // TMPDIR may be too long for a socket.
	bed.Must(err)
	t.Cleanup(func() {
		if t.Failed() && ctx.Err() == nil {
			log := bed.BrokerLog()
			t.Logf("the broker's log ends:\n%s", log[max(0, len(log)-1000):])
		}
		_ = os.RemoveAll(bed.Dir)
	})
	bed.Must(os.Chown(bed.Dir, UID(), -1))
	bed.Twilio, err = simulator.NewTwilio("")
	bed.Must(err)
	t.Cleanup(func() { bed.Twilio.Close() })

	bed.Public = filepath.Join(bed.Dir, "run")
	p.Write("token", []byte(simulator.TwilioAuthToken), 0o600)
	bed.Config = p.Write("broker.toml", fmt.Appendf(nil, `state_dir = "state"
public_dir = "run"
single_account = true
[twilio]
account_sid = %q
auth_token = "file:token"
verify_service = %q
from = %q
base_url = %q
`, simulator.TwilioAccountSID, simulator.TwilioVerifyService, simulator.TwilioFrom, bed.Twilio.URL), 0o600)
	return p
}

// Write writes a file of a OneAccount installation, and returns its path.
func (p *Player) Write(name string, data []byte, mode os.FileMode) string {
	path := filepath.Join(p.bed.Dir, name)
	p.bed.Must(os.WriteFile(path, data, mode))
	p.bed.Must(os.Chown(path, UID(), -1))
	return path
}

// Mkdir makes a folder of a OneAccount installation, and returns its path.
func (p *Player) Mkdir(name string) string {
	path := filepath.Join(p.bed.Dir, name)
	p.bed.Must(os.Mkdir(path, 0o700))
	p.bed.Must(os.Chown(path, UID(), -1))
	return path
}

// Start starts the broker and waits until it is ready. Cleaning up kills it.
func (p *Player) Start() {
	log, err := os.Create(filepath.Join(p.bed.Dir, "broker.log"))
	p.bed.Must(err)
	defer log.Close()
	broker := p.command(testbed.Broker, "broker", "serve")
	broker.Stderr = log
	p.bed.Must(broker.Start())

	running, exited := context.WithCancel(context.Background())
	go func() {
		_ = broker.Wait() // Its log says why.
		exited()
	}()
	p.bed.T.Cleanup(func() {
		_ = broker.Process.Kill() // It may have exited.
		<-running.Done()
	})
	p.bed.Eventually("the broker starts", func() bool {
		if running.Err() != nil {
			p.bed.T.Fatalf("the broker exited")
		}
		return strings.Contains(p.bed.BrokerLog(), `"msg":"ready"`)
	})
}

// program returns the path of one of the built programs. Only scripts/build gives them their prefix.
func (p *Player) program(name string) string {
	path := filepath.Join(p.bin, "countersign-"+name)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	return filepath.Join(p.bin, name)
}

// command returns one of the built programs, to run under the account that has a role.
func (p *Player) command(role testbed.Account, name string, args ...string) *exec.Cmd {
	if name == "broker" {
		args = append([]string{"--config", p.bed.Config}, args...)
	}
	cmd := exec.CommandContext(p.ctx, p.program(name), args...)
	cmd.Dir = p.bed.Dir
	cmd.Env = []string{"COUNTERSIGN_DIR=" + p.bed.Public, "PATH=" + os.Getenv("PATH")}
	uid := uint32(role)
	if p.oneAccount {
		uid = uint32(UID())
	}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	}
	return cmd
}

// run runs a command to its end.
func (p *Player) run(role testbed.Account, name string, args ...string) testbed.Result {
	return p.bed.Finish(p.command(role, name, args...))
}
