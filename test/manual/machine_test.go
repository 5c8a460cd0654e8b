//go:build linux

// Package manual types every command of the manual, as its page has it, on a machine of its own.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"countersign/test/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

// command is one that a page gives.
type command struct {
	page, text string
	wasTyped   bool
}

// machine has the programs installed. All that is written to it ends with the test.
type machine struct {
	*testbed.Bed
	commands []*command
	page     string            // that is being followed
	words    map[string]string // what stands for placeholders such as ID
}

var (
	block       = regexp.MustCompile("(?s)```sh\n(.*?)```")
	placeholder = regexp.MustCompile(`\b(ID|NAME)\b`)
)

func readCommands(t *testing.T) (all []*command) {
	pages, _ := filepath.Glob("../../docs/*.md")
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, code := range block.FindAllStringSubmatch(string(text), -1) {
			for line := range strings.Lines(strings.ReplaceAll(code[1], "\\\n", "")) {
				line = strings.TrimSpace(line)
				if line != "" {
					all = append(all, &command{page: filepath.Base(page), text: line})
				}
			}
		}
	}
	return all
}

func newMachine(t *testing.T) *machine {
	m := &machine{Bed: testbed.New(t, ""), commands: readCommands(t), words: map[string]string{"NAME": "admin"}}
	layers := m.Mkdir("layers", testbed.Admin, 0o755)
	m.mount("tmpfs", layers, "")
	m.mount("tmpfs", "/run", "mode=755")
	for _, dir := range []string{"etc", "usr", "var"} {
		upper, work := m.Mkdir("layers/"+dir, testbed.Admin, 0o755), m.Mkdir("layers/"+dir+".work", testbed.Admin, 0o755)
		m.mount("overlay", "/"+dir, "lowerdir=/"+dir+",upperdir="+upper+",workdir="+work)
	}
	for _, dir := range []string{"/home", "/opt", "/srv"} {
		m.mount("tmpfs", dir, "mode=755")
	}
	source, err := testbed.Root()
	m.Must(err)
	m.script("root", `cd "`+m.Mkdir("bin", testbed.Admin, 0o755)+`"
		for program in "`+testbed.Bin+`"/*; do cp "$program" "countersign-${program##*/}"; done
		rm -rf /etc/countersign /var/lib/countersign
		echo "127.0.0.1 localhost $(uname -n)" >/etc/hosts
		"`+source+`/scripts/install" "$PWD"
		install -D "`+source+`/test/manual/testdata/systemctl" /usr/local/sbin/systemctl
		install -d /home/root`).Want(0)
	return m
}

func (m *machine) mount(kind, at, options string) {
	m.Must(unix.Mount(kind, at, kind, 0, options))
	m.T.Cleanup(func() { _ = unix.Unmount(at, unix.MNT_DETACH) })
}

// shell returns a command that runs a script in an account's home.
func (m *machine) shell(account, script string) *exec.Cmd {
	cmd := exec.Command("/usr/bin/setpriv", "--reuid", account, "--regid", account, "--init-groups", "bash", "-eo", "pipefail", "-c", "cd 2>/dev/null || true\n"+script)
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/bin", "HOME=/home/" + account, "USER=" + account}
	return cmd
}

func (m *machine) script(account, script string) testbed.Result {
	return m.Finish(m.shell(account, script))
}

// line returns the page's next command that holds a text.
func (m *machine) line(holds string) string {
	m.T.Helper()
	for _, c := range m.commands {
		if c.page == m.page && !c.wasTyped && strings.Contains(c.text, holds) {
			c.wasTyped = true
			return placeholder.ReplaceAllStringFunc(c.text, func(word string) string { return m.words[word] }) + "\n"
		}
	}
	m.T.Fatalf("%s has no further command with %q", m.page, holds)
	return ""
}

// as types such a command.
func (m *machine) as(account, holds string) testbed.Result {
	m.T.Helper()
	return m.script(account, m.line(holds))
}

func (m *machine) atTerminal(account, holds string) *testbed.Terminal {
	m.T.Helper()
	return m.OpenTerminal(m.shell(account, m.line(holds)))
}

// edit types a sudoedit, with an editor that puts a text in the file's place.
func (m *machine) edit(file, text string) {
	m.T.Helper()
	m.script("root", "export SUDO_EDITOR='cp "+m.Write("edited", text, testbed.Admin, 0o644)+"'\n"+m.line("sudoedit /etc/countersign/"+file)).Want(0)
}

func (m *machine) read(path string) string {
	text, err := os.ReadFile(path)
	m.Must(err)
	return string(text)
}

// stop stops the services.
func (m *machine) stop() {
	m.script("root", `for process in /proc/[0-9]*; do
			if [[ $(readlink "$process/exe") == /usr/local/bin/countersign-* ]]; then kill "${process#/proc/}" || true; fi
		done
		flock /var/lib/countersign/broker.lock true`).Want(0)
}

// uninstall leaves the machine as it was when the programs had just been installed.
func (m *machine) uninstall() {
	m.stop()
	m.script("root", "rm -rf /etc/countersign /var/lib/countersign/* /run/countersign; userdel --force --remove support-agent").Want(0)
}
