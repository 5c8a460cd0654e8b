package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

func fileGrant(name, keys string) string {
	return fmt.Sprintf("[[grant]]\nid = %q\nsubject = \"support\"\npurpose = \"remediation\"\naction = %q\n%s\n", strings.ReplaceAll(name, ".", "-"), name, keys)
}

// workspaceBed has support work in the folder ws. Its rules follow that workspace's root, and $DIR is the bed's folder.
func workspaceBed(t *testing.T, rules string) *testbed.Bed {
	b := testbed.New(t, "")
	b.Mkdir("ws", testbed.Broker, 0o755)
	b.Mkdir("ws/pub", testbed.Broker, 0o755)
	b.Write("ws/pub/a", "one\n", testbed.Broker, 0o644)
	b.Write("ws/private/key", "hidden", testbed.Broker, 0o644)
	people := strings.Replace(testbed.People, "account = 61002\n", "account = 61002\nworkspace = \"main\"\n", 1)
	b.Edit(b.Policy, "", strings.ReplaceAll(people+"[workspace.main]\nroot = \"$DIR/ws\"\n"+rules, "$DIR", b.Dir))
	return b
}

func mustHoldOnDisk(b *testbed.Bed, name, want string) {
	b.T.Helper()
	if got, err := os.ReadFile(filepath.Join(b.Dir, name)); string(got) != want || err != nil {
		b.T.Fatalf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func TestFilesStayInsideTheGrantAndRefusalsRevealNothing(t *testing.T) {
	t.Parallel()
	const pub = "resource = [\"pub\", \"pub/**\"]\nexcept = \"pub/.env\"\nmax_bytes = 100"
	b := workspaceBed(t, "disposable = true\n"+fileGrant("fs.read", pub)+fileGrant("fs.write", pub)+fileGrant("fs.delete", pub))
	outside, ws := b.Write("outside", "hidden", testbed.Broker, 0o644), b.Dir+"/ws/"
	b.Write("ws/pub/.env", "hidden", testbed.Broker, 0o644)
	b.Write("ws/pub/big", strings.Repeat("x", 101), testbed.Broker, 0o644)
	for name, to := range map[string]string{"pub/in": "a", "pub/key": "../private/key", "pub/none": "../private/none", "pub/out": outside,
		"pub/dangling": "../../new", "private/out": outside, "pub/via": "../private/out", "pub/loop": "loop", "pub/odd": "\xff"} {
		b.Must(os.Symlink(to, ws+name))
	}
	b.Must(os.Link(outside, ws+"pub/hard"))
	b.Must(syscall.Mkfifo(ws+"pub/fifo", 0o666))
	b.Start()
	for path, reason := range map[string]string{"pub/key": "no_grant", "pub/none": "no_grant", "pub/via": "no_grant", "pub/../private/key": "no_grant",
		"private/none": "no_grant", "pub/.env": "no_grant", "../outside": "outside_workspace", "pub/out": "outside_workspace", "pub/dangling": "outside_workspace",
		"pub/loop": "invalid_path", "pub/odd": "invalid_path", "pub/.countersign-x": "invalid_path", "pub/hard": "hard_link", "pub/fifo": "special_file", "pub/big": "over_limit"} {
		b.Request("fs.read", "--path", path).Want(4, reason)
		b.Request("fs.write", "--path", path, "--content", "x").Want(4, reason)
	}
	if r := b.Request("fs.read", "--path", "pub").Want(0, `"fifo"`); strings.Contains(r.Stdout, ".env") {
		t.Fatal("a listing names a file outside the grant")
	}
	if r := b.Request("fs.read", "--path", "pub/in").Want(0, `one\n`, `"origin"`); len(r.Origin.Trusted) > 0 {
		t.Fatalf("a read is trusted: %s", r.Stdout)
	}
	b.Request("fs.write", "--path", "pub/in", "--content", strings.Repeat("x", 101)).Want(4, "over_limit")
	b.Request("fs.write", "--path", "pub/in", "--content", "").Want(0, `"confirmed"`)
	b.Request("fs.write", "--path", "pub/x/y/z", "--content-base64", "/wA=").Want(0)
	b.Request("fs.read", "--path", "pub/x/y/z").Want(0, "/wA=")
	mustHoldOnDisk(b, "ws/pub/x/y/z", "\xff\x00")
	b.Request("fs.delete", "--path", "pub/x").Want(4, "not_empty")
	for _, path := range []string{"pub/x/y/z", "pub/x/y", "pub/out", "pub/key"} {
		b.Request("fs.delete", "--path", path).Want(0, `"confirmed"`)
	}
	for name, want := range map[string]string{"ws/pub/a": "", "outside": "hidden", "ws/private/key": "hidden", "ws/pub/.env": "hidden"} {
		mustHoldOnDisk(b, name, want)
	}
	for _, name := range []string{"pub/x/y", "pub/out", "../new", "private/none"} {
		if _, err := os.Lstat(ws + name); err == nil {
			t.Errorf("%s exists", name)
		}
	}
}

func TestWriteApprovalShowsTheDiffAndBindsTheOldContent(t *testing.T) {
	t.Parallel()
	b := workspaceBed(t, fileGrant("fs.write", "resource = \"**\"\napprovers = [\"oncall\"]"))
	b.Start()
	id := b.Request("fs.write", "--path", "pub/a", "--content", "two\n").Want(5).ID
	b.Run(testbed.Operator, "approve", "show", id).Want(0, "-one", "+two")
	b.Write("ws/pub/a", "edited\n", testbed.Broker, 0o750|os.ModeSetuid)
	b.Approve(id).Want(4, "stale")
	mustHoldOnDisk(b, "ws/pub/a", "edited\n")
	b.Approve(b.Request("fs.write", "--path", "pub/a", "--content", "two\n").Want(5).ID).Want(0)
	mustHoldOnDisk(b, "ws/pub/a", "two\n")
	if info, _ := os.Stat(b.Dir + "/ws/pub/a"); info.Mode() != 0o750 {
		t.Fatalf("the mode is %v", info.Mode())
	}
}

func TestFolderInAHomeIsSharedByACLAndStaysItsOwners(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("setfacl"); err != nil {
		t.Skip("setfacl is not installed")
	}
	b := workspaceBed(t, "disposable = true\n"+fileGrant("fs.write", `resource = "**"`))
	b.Mkdir("home", testbed.Stranger, 0o700)
	b.Mkdir("home/project", testbed.Stranger, 0o700)
	b.Write("home/project/a", "old", testbed.Stranger, 0o600)
	b.Edit(b.Policy, `/ws"`, `/home/project"`)
	b.Start()
	b.Request("fs.write", "--path", "a", "--content", "new").Want(4, "workspace_unavailable")
	b.Run(testbed.Stranger, "/bin/sh", "-ec", "setfacl -m u:61001:x home; setfacl -R -m u:61001:rwX,d:u:61001:rwX,d:u:61006:rwX home/project").Want(0)
	for _, name := range []string{"a", "a", "sub/b"} {
		b.Request("fs.write", "--path", name, "--content", "new").Want(0)
		b.Run(testbed.Stranger, "/bin/sh", "-ec", "echo >> home/project/"+name).Want(0)
		mustHoldOnDisk(b, "home/project/"+name, "new\n")
	}
	b.Run(testbed.Stranger, "/bin/sh", "-ec", "mv home/project home/moved; ln -s ../ws/pub home/project").Want(0)
	b.Request("fs.write", "--path", "a", "--content", "new").Want(4, "workspace_unavailable")
	mustHoldOnDisk(b, "ws/pub/a", "one\n")
}

func TestWorkspacesAreApartAndLimitsNarrowThem(t *testing.T) {
	t.Parallel()
	b := workspaceBed(t, "disposable = true\n[workspace.next]\nroot = \"$DIR/ws/private\"\n"+fileGrant("fs.write", `resource = "**"`)+
		"[[limit]]\nworkspace = \"main\"\nonly_resources = \"pub/**\"\nmax_bytes = 4\n")
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "overlaps workspace main")
	b.Edit(b.Policy, "/ws/private", "/ws2")
	b.Start()
	b.Request("fs.write", "--path", "private", "--content", "x").Want(4, "no_grant")
	b.Request("fs.write", "--path", b.Dir+"/ws2/a", "--content", "x").Want(4, "outside_workspace")
	b.Request("fs.write", "--path", "pub/a", "--content", "1234").Want(0)
	b.Request("fs.write", "--path", "pub/a", "--content", "12345").Want(4, "over_limit")
	mustHoldOnDisk(b, "ws/pub/a", "1234")
}
