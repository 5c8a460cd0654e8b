package account

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"
)

const stranger = 61999

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folder returns one that any account may enter, unlike t.TempDir's.
func folder(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "account")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o755))
	dir, err = filepath.EvalSymlinks(dir)
	must(t, err)
	return dir
}

func TestAccessFollowsModesOwnersAndGroups(t *testing.T) {
	dir := folder(t)
	file := filepath.Join(dir, "file")
	must(t, os.WriteFile(file, nil, 0o600))
	_, gid, err := Owner(file)
	must(t, err)
	other, member := AccessOf(stranger), Access{stranger, []uint32{gid}}
	for _, c := range []struct {
		who       Access
		dir, file fs.FileMode
		through   string
		read      bool
	}{
		{other, 0o755, 0o600, "", false},
		{other, 0o755, 0o644, "", true},
		{other, 0o711, 0o644, "", true},
		{other, 0o700, 0o644, "", false},
		{other, 0o755, 0o602, file, false},
		{other, 0o775, 0o660, "", false},
		{member, 0o755, 0o660, file, true},
		{member, 0o775, 0o600, dir, false},
		{other, 0o777, 0o600, dir, false},
		{other, 0o777 | fs.ModeSticky, 0o600, "", false},
	} {
		must(t, errors.Join(os.Chmod(dir, c.dir), os.Chmod(file, c.file)))
		through, err := c.who.Change(file)
		must(t, err)
		read, err := RouteTo(file).ReadableBy(c.who)
		if through != c.through || read != c.read || err != nil {
			t.Errorf("%+v: got %q, %v, %v", c, through, read, err)
		}
	}
	if Self() != 0 {
		t.Skip("giving a file away needs root")
	}
	must(t, errors.Join(os.Chmod(file, 0), os.Chown(file, stranger, 0)))
	if through, _ := other.Change(file); through != file {
		t.Errorf("its owner could change the mode, but got %q", through)
	}
}

func TestChangeSeesEveryFolderThatALinkPassesThrough(t *testing.T) {
	safe, hop := folder(t), folder(t)
	must(t, errors.Join(
		os.WriteFile(safe+"/file", nil, 0o600), os.Symlink(safe+"/file", hop+"/link"),
		os.Symlink("../"+filepath.Base(hop)+"/link", safe+"/link"), os.Symlink("loop", safe+"/loop"),
	))
	for mode, want := range map[fs.FileMode]string{0o755: "", 0o777: hop} {
		must(t, os.Chmod(hop, mode))
		if through, err := AccessOf(stranger).Change(safe + "/link"); through != want || err != nil {
			t.Errorf("%v: got %q, %v", mode, through, err)
		}
	}
	for _, name := range []string{"/loop", "/missing"} {
		if _, err := AccessOf(stranger).Change(safe + name); err == nil {
			t.Errorf("%s was called safe", name)
		}
	}
}

func TestPeerIsTheConnectingAccount(t *testing.T) {
	addr := &net.UnixAddr{Net: "unix", Name: folder(t) + "/s"}
	l, err := net.ListenUnix("unix", addr)
	must(t, err)
	defer l.Close()
	client, err := net.DialUnix("unix", nil, addr)
	must(t, err)
	defer client.Close()
	conn, err := l.AcceptUnix()
	must(t, err)
	if uid, err := Peer(conn); uid != Self() || err != nil {
		t.Errorf("got %d, %v", uid, err)
	}
	must(t, conn.Close())
	if _, err := Peer(conn); err == nil {
		t.Error("a closed connection passed for root's")
	}
}
