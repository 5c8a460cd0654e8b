package testbed

import (
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // The driver.
)

// postgresAccount runs the server when the tests run as root, since PostgreSQL refuses root.
// It is the account "nobody", because initdb needs one with a passwd entry.
const postgresAccount = 65534

// Postgres is a private PostgreSQL server on loopback.
type Postgres struct {
	bin, dir  string
	port      int
	server    *exec.Cmd
	databases atomic.Int64
}

// StartPostgres makes and starts a server. It returns nil if PostgreSQL is not installed.
func StartPostgres() (p *Postgres, err error) {
	initdb, err := exec.LookPath("initdb")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		initdb = debian[len(debian)-1]
	} else if err != nil {
		return nil, nil //nolint:nilerr // The caller says what it skips.
	}
	p = &Postgres{bin: filepath.Dir(initdb)}
	p.dir, err = os.MkdirTemp("/tmp", "cs-pg-")
	if err != nil {
		return nil, err
	}
	if os.Geteuid() == 0 {
		if err := os.Chown(p.dir, postgresAccount, postgresAccount); err != nil {
			return nil, err
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p.port = listener.Addr().(*net.TCPAddr).Port
	_ = listener.Close()
	if out, err := p.command("initdb", "-D", p.dir, "-U", "countersign", "-A", "trust", "-E", "UTF8", "--no-sync").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return p, p.Start()
}

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, name), args...)
	cmd.Dir, cmd.Env = p.dir, []string{"LC_ALL=C"}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: postgresAccount, Gid: postgresAccount}}
	}
	return cmd
}

func (p *Postgres) url(database string) string {
	return fmt.Sprintf("postgres://countersign@127.0.0.1:%d/%s?sslmode=disable", p.port, database)
}

func (p *Postgres) exec(statement string) error {
	db, err := sql.Open("pgx", p.url("postgres"))
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(statement)
	return err
}

// Start starts the server, and waits until it answers.
func (p *Postgres) Start() (err error) {
	p.server = p.command("postgres", "-D", p.dir, "-h", "127.0.0.1", "-p", strconv.Itoa(p.port), "-k", "", "-N", "300", "-c", "shared_buffers=32MB")
	if err := p.server.Start(); err != nil {
		return err
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		err = p.exec(`SELECT 1`)
		if err == nil {
			break
		}
	}
	return err
}

// Crash stops the server at once, so that it has to recover when it starts.
func (p *Postgres) Crash() {
	if p.server != nil {
		_ = p.server.Process.Signal(syscall.SIGQUIT) // It may have exited.
		_ = p.server.Wait()
		p.server = nil
	}
}

// Freeze stops every process of the server where it stands, so that connections stay open and nothing answers.
func (p *Postgres) Freeze() (thaw func()) {
	pids := []int{p.server.Process.Pid}
	_ = syscall.Kill(pids[0], syscall.SIGSTOP) // First, so that it starts no more.
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path) // The process may be gone.
		var pid, parent int
		var name, state string
		_, err := fmt.Sscan(string(stat), &pid, &name, &state, &parent)
		if err == nil && parent == pids[0] {
			pids = append(pids, pid)
			_ = syscall.Kill(pid, syscall.SIGSTOP)
		}
	}
	return func() {
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	}
}

// Close stops the server and removes its files.
func (p *Postgres) Close() {
	p.Crash()
	_ = os.RemoveAll(p.dir)
	_ = os.RemoveAll(p.dir + "-replica")
}

// Database makes an empty database, and returns its URL.
func (p *Postgres) Database() (string, error) {
	name := "ledger" + strconv.FormatInt(p.databases.Add(1), 10)
	return p.url(name), p.exec(`CREATE DATABASE ` + name)
}

// Lag copies the server's files, as a replica that then falls behind. failOver replaces the server with that copy.
func (p *Postgres) Lag() (failOver func() error, err error) {
	p.Crash()
	replica := p.dir + "-replica"
	if out, err := exec.Command("cp", "-a", p.dir, replica).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("cp: %w\n%s", err, out)
	}
	return func() error {
		p.Crash()
		return errors.Join(os.RemoveAll(p.dir), os.Rename(replica, p.dir), p.Start())
	}, p.Start()
}
