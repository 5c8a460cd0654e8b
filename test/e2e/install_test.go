package e2e

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// output runs a command that must succeed, with more variables in its environment.
func output(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v:\n%s", cmd.Args, err, out)
	}
	return string(out)
}

func wantText(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%.1000s", what, part, text)
		}
	}
}

// wantInstalled checks a tree that is meant to end up at prefix.
func wantInstalled(t *testing.T, tree, prefix string) {
	t.Helper()
	read := func(pattern string) string {
		t.Helper()
		paths, _ := filepath.Glob(filepath.Join(tree, pattern))
		if len(paths) != 1 {
			t.Fatalf("want one %s, got %q", pattern, paths)
		}
		return output(t, nil, "gzip", "-cdf", paths[0])
	}
	commit, _ := exec.Command("git", "describe", "--always").Output()
	sources, _ := os.ReadDir("../../cmd")
	sources = slices.DeleteFunc(sources, func(e fs.DirEntry) bool { return e.Name() == "simulator" })
	if installed, _ := os.ReadDir(filepath.Join(tree, "bin")); len(installed) != len(sources) || len(sources) < 5 {
		t.Errorf("%v are installed, of %v", installed, sources)
	}
	for _, source := range sources {
		name := "countersign-" + source.Name()
		wantText(t, name, output(t, nil, filepath.Join(tree, "bin", name), "--version"), "commit "+strings.TrimSpace(string(commit)))
		wantText(t, name, read("share/man/man1/"+name+".1*"), ".TH "+strings.ToUpper(name), ".SH DESCRIPTION", `\-\-version`)
		wantText(t, name, read("share/bash-completion/completions/"+name), "__start_"+name)
		wantText(t, name, read("share/zsh/*/_"+name), "#compdef "+name)
		wantText(t, name, read("share/fish/vendor_completions.d/"+name+".fish"), "complete -c "+name)
	}
	wantText(t, "the broker's page", read("share/man/man1/countersign-broker.1*"), "policy apply", `\-\-against\-log`)
	wantText(t, "the unit", read("lib/systemd/system/countersign.service"),
		"\nExecStart="+prefix+"/bin/countersign-broker serve\n", "\nUser=countersign\n", "\nRuntimeDirectoryPreserve=yes\n")
	wantText(t, "the gateway's unit", read("lib/systemd/system/countersign-gateway.service"),
		"\nExecStart="+prefix+"/bin/countersign-gateway --listen ", "\nUser=countersign-gateway\n", "\nInaccessiblePaths=-/var/lib/countersign ")
	wantText(t, "the profile", read("lib/countersign/apparmor"), " "+prefix+"/bin/countersign-{broker,run} ", "userns,")
	wantText(t, "sysusers", read("lib/sysusers.d/countersign.conf"), "u countersign ", "u countersign-gateway ")
	err := filepath.Walk(tree, func(path string, info fs.FileInfo, err error) error {
		if err == nil && (info.Name() == "kill" || info.Mode().Perm()&^0o111 != 0o644) {
			t.Errorf("%s is installed, with mode %v", path, info.Mode())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestInstallStagesEverythingButTheSimulator(t *testing.T) {
	t.Parallel()
	dest := filepath.Join(t.TempDir(), "a stage")
	env := []string{"DESTDIR=" + dest, "PREFIX=/opt/countersign/"}
	output(t, env, "sh", "-c", "umask 077 && ../../scripts/install")
	tree := filepath.Join(dest, "opt/countersign")
	// Again, over itself, from a folder that holds more than is wanted.
	built := t.TempDir()
	output(t, nil, "sh", "-c", `cp "$0"/bin/* "$1" && cd "$1" && cp countersign-kill kill && cp countersign-kill countersign-simulator`, tree, built)
	output(t, env, "../../scripts/install", built)
	wantInstalled(t, tree, "/opt/countersign")
}

func TestInstallRefusesARelativePrefix(t *testing.T) {
	t.Parallel()
	dest := t.TempDir()
	cmd := exec.Command("../../scripts/install")
	cmd.Env = append(os.Environ(), "DESTDIR="+dest+"/", "PREFIX=local")
	out, _ := cmd.CombinedOutput()
	if made, _ := os.ReadDir(dest); cmd.ProcessState.ExitCode() != 2 || len(made) > 0 {
		t.Errorf("exit %d, and it made %v: %s", cmd.ProcessState.ExitCode(), made, out)
	}
}

func TestPackagesHoldTheInstallationAndKeepTheLedger(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("dpkg-deb"); err != nil || os.Getenv("CI") == "" {
		t.Skip("this builds nfpm, and needs dpkg; set CI=true to run it")
	}
	dist, unpacked := t.TempDir(), t.TempDir()
	output(t, []string{"DIST=" + dist}, "../../scripts/package", runtime.GOARCH)
	output(t, nil, "sh", "-ec", `cd "$0"; umask 022; sha256sum -c SHA256SUMS; mkdir "$1/tar"
		dpkg-deb -x *.deb "$1/deb"; tar -C "$1/tar" --strip-components=1 -xf *.tar.gz`, dist, unpacked)
	wantInstalled(t, filepath.Join(unpacked, "deb/usr"), "/usr")
	wantInstalled(t, filepath.Join(unpacked, "tar"), "/usr/local")

	t.Run("installed and purged", func(t *testing.T) {
		if os.Geteuid() != 0 {
			t.Skip("a private mount namespace needs root")
		}
		// Every write lands in overlays, which end with the namespace.
		out := output(t, nil, "unshare", "--mount", "sh", "-ec", `
			mount -t tmpfs none "$1"; mount -t tmpfs none /run
			for dir in etc usr var; do
				mkdir "$1/$dir" "$1/$dir.work"
				mount -t overlay none -o "lowerdir=/$dir,upperdir=$1/$dir,workdir=$1/$dir.work" /$dir
			done
			rm -rf /etc/countersign /var/lib/countersign
			dpkg --no-triggers --install "$0"/*.deb
			/usr/bin/countersign-broker init
			echo kept >/var/lib/countersign/ledger.db
			echo older >/usr/local/bin/countersign-broker
			dpkg --no-triggers --install "$0"/*.deb 2>&1
			dpkg --no-triggers --purge countersign
			test ! -e /usr/bin/countersign-broker
			stat -c '%n %U %a' /var/lib/countersign /etc/countersign/stripe-key
			echo "ledger $(cat /var/lib/countersign/ledger.db)"`, dist, t.TempDir())
		wantText(t, "what is left", out, "/var/lib/countersign countersign 700", "stripe-key countersign 600", "ledger kept", "also installed below /usr/local")
	})
}
