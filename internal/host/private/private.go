// Package private is the broker that countersign-run sets up for an account which has no other.
//
// It is an ordinary installation in one folder, which the usual programs administer. A keeper runs
// the broker and the gateway, and stops them once no agent has been confined for a while.
package private

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"text/template"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/host/launch"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/internal/text/lazy"
)

//go:embed presets
var templates embed.FS

func render(name string, data any) string {
	list := func(start string, ends []string) string { return `"` + start + strings.Join(ends, `", "`+start) + `"` } // Each is a normalised URL.
	var text strings.Builder
	t := template.Must(template.New(name).Funcs(template.FuncMap{"list": list}).ParseFS(templates, "presets/"+name))
	if err := t.Execute(&text, data); err != nil {
		panic(err) // The templates are our own.
	}
	return text.String()
}

// The files in its folder, beside those that its config names.
const (
	configFile = "broker.toml"
	policyFile = "policy.toml"
	logFile    = "broker.log"
	setupLock  = "setup.lock"
	agentsLock = "agents.lock" // each countersign-run holds it shared
	keeperLock = "keeper.lock" // holds the keeper's process id

	// owner is the person, as the policy and the log know them.
	owner = "owner"
	// maxSocket is the longest path of a socket.
	maxSocket = 103
)

// Broker is an account's private broker.
type Broker struct {
	Notes io.Writer
	// AskKey returns a preset's key, which may go to these origins.
	AskKey func(p Preset, origins []string) (string, error)
}

func path(name string) string { return filepath.Join(wire.PrivateDir(), name) }

func (b Broker) note(format string, args ...any) {
	_, _ = fmt.Fprintln(b.Notes, display.Block(fmt.Sprintf(format, args...)))
}

// Use sets the broker up if need be, gives it the presets, and has it run until release is called.
func (b Broker) Use(presets []Preset) (release func(), err error) {
	if wire.PrivateDir() == "" || len(filepath.Join(wire.PrivatePublicDir(), wire.AgentSocket)) > maxSocket {
		return nil, wire.Errorf(reasons.NotConfigured, "a private broker needs a home folder with a path of under 60 bytes; set XDG_STATE_HOME to a folder of yours")
	}
	if err := os.MkdirAll(wire.PrivateDir(), 0o700); err != nil {
		return nil, fmt.Errorf("%w; set XDG_STATE_HOME to a folder of yours, for the private broker", err)
	}
	turn, err := disk.Lock(path(setupLock), syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	inUse, err := disk.Lock(path(agentsLock), syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	release = func() {
		_ = os.Chtimes(inUse.Name(), time.Time{}, time.Now()) // At worst the broker stops early.
		_ = inUse.Close()
	}
	if err := b.prepare(presets); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (b Broker) prepare(presets []Preset) error {
	_, noLedger := os.Stat(path("state/ledger.db"))
	isNew := errors.Is(noLedger, fs.ErrNotExist)
	if err := writeMissing(); err != nil {
		return err
	}
	for _, p := range presets {
		if err := b.add(p, isNew); err != nil {
			return err
		}
	}
	if err := start(); err != nil {
		return err
	}
	if isNew {
		b.welcome()
	}
	return nil
}

func writeMissing() error {
	if _, err := os.Stat(path(configFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("there is no port for the approver's page: %w", err)
	}
	defer free.Close()
	data := map[string]int{"UID": os.Geteuid(), "Port": free.Addr().(*net.TCPAddr).Port}
	if _, err := os.Stat(path(policyFile)); errors.Is(err, fs.ErrNotExist) {
		if err := disk.WriteFile(path(policyFile), []byte(render(policyFile, data)), 0o600); err != nil {
			return err
		}
	}
	return errors.Join(os.MkdirAll(path("state"), 0o700), disk.WriteFile(path(configFile), []byte(render(configFile, data)), 0o600))
}

// add stores a preset's key, and puts its tables before the policy's other grants, unless the policy has them.
func (b Broker) add(p Preset, isNew bool) error {
	old, err := os.ReadFile(path(policyFile))
	if err != nil || bytes.Contains(old, []byte(p.marker())) {
		return err
	}
	tables, origins, err := p.tables()
	if err != nil {
		return err
	}
	key, err := b.AskKey(p, origins)
	if err != nil {
		return err
	}
	if _, err := administer(key, "secret", "set", "vault:"+p.Name); err != nil {
		return err
	}

	at := len(old)
	if first := firstGrant().FindIndex(old); first != nil {
		at = first[0]
	}
	if err := disk.WriteFile(path(policyFile), slices.Concat(old[:at], []byte(tables), old[at:]), 0o600); err != nil || isNew {
		return err
	}
	if _, err := administer("", "policy", "apply", "--by", owner); err != nil {
		return errors.Join(err, disk.WriteFile(path(policyFile), old, 0o600))
	}
	b.note("countersign: added the preset %q to %s", p.Name, path(policyFile))
	return nil
}

// firstGrant matches a grant's heading, with the comments above it.
var firstGrant = lazy.Regexp(`(?m)^(#.*\n)*\[\[grant\]\]`)

// administer runs one of the broker's commands, and returns what it prints.
func administer(input string, args ...string) (string, error) {
	cmd := exec.Command(launch.Sibling("broker"), append([]string{"--config", path(configFile)}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", errors.New(strings.TrimSpace(string(failed.Stderr)))
	}
	return string(out), err
}

func (b Broker) welcome() {
	b.note("countersign: your private broker is set up. What an agent may do is in %s.", path(policyFile))
	elsewhere := ""
	if wire.Dir() != wire.PrivatePublicDir() {
		elsewhere = "COUNTERSIGN_DIR=" + wire.PrivatePublicDir() + " "
	}
	b.note("  To approve, in a second terminal:  %scountersign-approve watch --approved-by %s", elsewhere, owner)
	var invited struct{ Link string }
	out, err := administer("", "approver", "enroll", owner, "--by", owner, "--json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &invited)
	}
	if err == nil {
		b.note("  Or on a page, with a passkey:      %s", invited.Link)
	}
	b.note("  To stop every agent:               %scountersign-kill --by %s", elsewhere, owner)
}
