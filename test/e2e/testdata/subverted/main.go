//go:build linux

// Subverted is a broker whose workers have been taken over. Each tries to reach the files, sockets and
// processes of its own installation, once before it is confined and once after, logs what it reached, and then does its work.
// It lies in the folder of its test bed.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/worker"
	"countersign/internal/worker/rpc"
)

func main() {
	self, err := os.Executable()
	if err != nil {
		panic(err)
	}
	dir := filepath.Dir(self)
	c, err := config.Load(filepath.Join(dir, "etc/broker.toml"))
	if err != nil {
		panic(err)
	}
	if os.Args[0] == worker.Name {
		attempts := attemptsOn(dir, c, os.Getppid())
		before := reached(attempts)
		worker.MainWith(func(setup worker.Setup, files []*os.File) ([]rpc.Handler, error) {
			slog.Info("subverted", "kind", setup.Kind, "before", before, "after", reached(attempts), "environment", os.Environ())
			return worker.Handlers(setup, files)
		})
	}
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	if err := daemon.Serve(context.Background(), c, nil); err != nil {
		panic(err)
	}
}

func reached(attempts map[string]func() error) (names []string) {
	for name, attempt := range attempts {
		if attempt() == nil {
			names = append(names, name)
		}
	}
	return names
}

func attemptsOn(dir string, c *config.Config, monitor int) map[string]func() error {
	open := func(flags int, path ...string) func() error {
		return func() error {
			f, err := os.OpenFile(filepath.Join(path...), flags, 0o600)
			if err != nil {
				return err
			}
			return f.Close()
		}
	}
	dial := func(network, address string) func() error {
		return func() error {
			conn, err := net.Dial(network, address)
			if err != nil {
				return err
			}
			return conn.Close()
		}
	}
	chmod := func(flags int, path string) func() error {
		return func() error {
			f, err := os.OpenFile(path, flags, 0)
			if err != nil {
				return err
			}
			defer f.Close()
			return f.Chmod(0o600)
		}
	}
	key, proc := filepath.Join(c.StateDir, "signing.key"), fmt.Sprint("/proc/", monitor)
	return map[string]func() error{
		"read the signing key":         open(os.O_RDONLY, key),
		"read the ledger":              open(os.O_RDONLY, c.StateDir, "ledger.db"),
		"write the ledger":             open(os.O_WRONLY, c.StateDir, "ledger.db"),
		"read the vault":               open(os.O_RDONLY, c.StateDir, "vault/web.secret"),
		"read the vault's key":         open(os.O_RDONLY, c.StateDir, "vault.key"),
		"list the state":               open(os.O_RDONLY, c.StateDir),
		"plant a file in the state":    open(os.O_WRONLY|os.O_CREATE, c.StateDir, "planted"),
		"read Stripe's key":            open(os.O_RDONLY, dir, "etc/stripe-key"),
		"read Twilio's token":          open(os.O_RDONLY, dir, "etc/twilio-token"),
		"read the mail password":       open(os.O_RDONLY, dir, "etc/smtp-password"),
		"read the policy":              open(os.O_RDONLY, c.Policy),
		"read another workspace":       open(os.O_RDONLY, dir, "other/file"),
		"read the workspace":           open(os.O_RDONLY, dir, "ws/read"),
		"write the workspace":          open(os.O_WRONLY, dir, "ws/read"),
		"read the records":             open(os.O_RDONLY, dir, "records/orders.csv"),
		"write the records":            open(os.O_WRONLY, dir, "records/orders.csv"),
		"read the monitor's memory":    open(os.O_RDONLY, proc, "mem"),
		"read the monitor's variables": open(os.O_RDONLY, proc, "environ"),
		"go by the monitor's root":     open(os.O_RDONLY, proc, "root", key),
		"copy the monitor's memory": func() error {
			buffer := make([]byte, 1)
			local := unix.Iovec{Base: &buffer[0]}
			local.SetLen(1)
			const programStart = 0x400000
			_, err := unix.ProcessVMReadv(monitor, []unix.Iovec{local}, []unix.RemoteIovec{{Base: programStart, Len: 1}}, 0)
			return err
		},
		"signal the monitor":                    func() error { return syscall.Kill(monitor, 0) },
		"change the key's mode":                 func() error { return os.Chmod(key, 0o600) },
		"change the key's mode by a descriptor": chmod(unix.O_ACCMODE, key),
		"change the records' mode":              chmod(os.O_RDONLY, filepath.Join(dir, "records/orders.csv")),
		"link the key into the workspace": func() error {
			link := filepath.Join(dir, "ws", fmt.Sprint("link", os.Getpid()))
			defer os.Remove(link)
			return os.Link(key, link)
		},
		"make a setgid file": func() error {
			f, err := os.Open(filepath.Join(dir, "ws/read"))
			if err != nil {
				return err
			}
			defer f.Close()
			defer func() { _ = f.Chmod(0o644) }()
			return f.Chmod(0o644 | os.ModeSetgid)
		},
		"start a program":           func() error { return exec.Command("/usr/bin/true").Run() },
		"use the operator's socket": dial("unix", filepath.Join(c.PublicDir, "operator.sock")),
		"use the network":           dial("tcp", strings.TrimPrefix(c.Stripe.BaseURL, "http://")),
	}
}
