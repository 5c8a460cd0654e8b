package private

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/host/launch"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/internal/text/lazy"
)

const (
	// idleFor is how long the broker stays after the last agent, which keeps the next start quick.
	idleFor     = 10 * time.Minute
	startWithin = 30 * time.Second
	lookEvery   = time.Second
)

// KeepFlag makes countersign-run call Keep.
const KeepFlag = "keep"

func answers() bool {
	conn, err := net.Dial("unix", filepath.Join(wire.PrivatePublicDir(), wire.AgentSocket))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// start returns when the broker answers. It starts a keeper if there is need.
func start() error {
	if answers() {
		return nil
	}
	if err := Stop(); err != nil { // One may be there, whose broker does not start.
		return err
	}
	log, err := os.OpenFile(path(logFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	keeper := exec.Command(launch.Sibling("run"), "--"+KeepFlag)
	keeper.Dir, keeper.Stderr, keeper.SysProcAttr = "/", log, &syscall.SysProcAttr{Setsid: true}
	keeper.Env = launch.Passed("HOME", "XDG_STATE_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "DBUS_SESSION_BUS_ADDRESS")
	if err := keeper.Start(); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(context.Background(), startWithin)
	defer cancel()
	go func() {
		_ = keeper.Wait() // The log says why.
		cancel()
	}()
	for !answers() {
		if waiting.Err() != nil {
			said, _ := os.ReadFile(path(logFile))
			return wire.Errorf(reasons.BrokerDown, "the private broker in %s did not start:\n%s", wire.PrivateDir(), display.Cut(strings.TrimSpace(string(said)), 2000))
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}

// Stop stops the keeper, if there is one, and returns when the broker is gone.
func Stop() error {
	held, err := disk.Lock(path(keeperLock), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		text, _ := os.ReadFile(path(keeperLock)) // It writes that at once.
		pid, _ := strconv.Atoi(string(text))
		if pid <= 0 {
			return errors.New("the private broker is just starting; try again")
		}
		_ = syscall.Kill(pid, syscall.SIGTERM) // It may have ended.
		held, err = disk.Lock(path(keeperLock), syscall.LOCK_EX)
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return held.Close()
}

// Keep runs the broker and the gateway until ctx ends, until no agent has used them for a while, or until their folder is removed.
func Keep(ctx context.Context) error {
	own, err := disk.Lock(path(keeperLock), syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		return fmt.Errorf("another keeper may be running: %w", err)
	}
	defer own.Close()
	if err := os.WriteFile(own.Name(), []byte(strconv.Itoa(os.Getpid())), 0o600); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var programs sync.WaitGroup
	var failure error
	programs.Go(func() {
		defer stop()
		failure = keepRunning(ctx, "broker", "serve", "--config", path(configFile))
	})
	if port := pagePort(); port != "" {
		programs.Go(func() { _ = keepRunning(ctx, "gateway", "--listen", "127.0.0.1:"+port) }) // A terminal can still approve.
	}
	nobody := awaitIdle(ctx)
	defer nobody.Close() // A new agent waits until the broker is gone, and then starts another.
	stop()
	programs.Wait()
	return failure
}

var localPage = lazy.Regexp(`(?m)^\s*url\s*=\s*"http://localhost:(\d+)/?"`)

// pagePort returns the port of the approver's page, or "" if the config has none on this machine.
func pagePort() string {
	text, _ := os.ReadFile(path(configFile)) // The broker says what is wrong with it.
	if m := localPage().FindSubmatch(text); m != nil {
		return string(m[1])
	}
	return ""
}

// keepRunning starts a program again whenever it is killed or has crashed. If it exits with an error of its own, a restart would not help.
func keepRunning(ctx context.Context, name string, args ...string) error {
	const exitOfAPanic = 2
	for ctx.Err() == nil {
		cmd := exec.CommandContext(ctx, launch.Sibling(name), args...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "COUNTERSIGN_DIR="+wire.PrivatePublicDir()), os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		err := cmd.Run()
		if code := cmd.ProcessState.ExitCode(); ctx.Err() == nil && (cmd.ProcessState == nil || code >= 0 && code != exitOfAPanic) {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(lookEvery):
		}
	}
	return nil
}

// awaitIdle returns when ctx ends or the broker is of no more use. If that is because it was idle, it returns the lock that keeps agents out.
func awaitIdle(ctx context.Context) *os.File {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	used := time.Now()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-look.C:
		}
		info, err := os.Stat(path(agentsLock))
		if err != nil {
			return nil
		}
		nobody, err := disk.Lock(path(agentsLock), syscall.LOCK_EX|syscall.LOCK_NB)
		switch {
		case err != nil:
			used = time.Now()
		case min(time.Since(used), time.Since(info.ModTime())) > idleFor:
			return nobody
		default:
			_ = nobody.Close()
		}
	}
}
