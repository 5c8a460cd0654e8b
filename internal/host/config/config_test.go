package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"countersign/internal/host/account"
)

const (
	folders = "state_dir = 'state'\npublic_dir = 'run'\n"
	twilio  = "[twilio]\naccount_sid = 'AC1'\nauth_token = 'file:token'\nverify_service = 'VA1'\n"
	stripe  = "[stripe]\nkey = 'file:key'\n"
	sound   = folders + stripe + twilio
	refunds = `version = 1
subject.support = {account = 61998, purpose = "help"}
approver.oncall = {account = 61999, phone = "+15555550100"}
grant = [{id = "a", subject = "support", purpose = "help", action = "stripe.refund", currency = "USD", approvers = ["oncall"]}]
`
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// install lays out a broker's files in a folder that any account may enter, unlike t.TempDir's.
func install(t testing.TB, config, policy string) string {
	dir, err := os.MkdirTemp("/tmp", "config")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(dir+"/state", 0o700), os.Mkdir(dir+"/run", 0o755)))
	for name, text := range map[string]string{"broker.toml": config, "policy.toml": strings.ReplaceAll(policy, "DIR", dir), "key": "k", "token": "t"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// expect loads the config and its policy. An empty want means that both are accepted.
func expect(t *testing.T, dir, want string) {
	t.Helper()
	c, err := Load(dir + "/broker.toml")
	if err == nil {
		_, _, err = c.LoadPolicy(c.Policy)
	}
	if got := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
		t.Errorf("got %v\nwant %q", err, want)
	}
}

func TestPathsStartAtTheConfigFile(t *testing.T) {
	dir := install(t, sound, refunds)
	c, err := Load(dir + "/broker.toml")
	must(t, err)
	if c.Policy != dir+"/policy.toml" || c.StateDir != dir+"/state" || c.Stripe.Key.File() != dir+"/key" || c.Simulated || c.SingleAccount {
		t.Errorf("got %+v", c)
	}
}

func TestBaseURLIsOnlyForLoopback(t *testing.T) {
	for url, ok := range map[string]bool{
		"http://127.0.0.1:7001": true, "http://[::1]:7001/": true, "http://localhost:7001": false, "https://stripe.example": false,
		"http://192.0.2.1": false, "http://127.0.0.1.evil.example": false, "http://127.0.0.1@evil.example": false, "http://127.0.0.1/v1": false,
	} {
		c, err := Load(install(t, sound+"base_url = '"+url+"'", refunds) + "/broker.toml")
		if (err == nil) != ok || (c.Twilio.BaseURL != "") != ok || !c.Simulated {
			t.Errorf("%s: got %q, %v", url, c.Twilio.BaseURL, err)
		}
	}
}

func TestUnfitConfigOrPolicyIsRefused(t *testing.T) {
	self := account.Self()
	under := func(uid uint32) string { return strings.Replace(refunds, "61998", fmt.Sprint(uid), 1) }
	for _, c := range [][3]string{
		{sound, refunds, ""},
		{strings.Replace(sound, "file:key", "sk_test_SECRET", 1), refunds, "broker.toml:4: key must be a reference"},
		{strings.Replace(sound, "'file:key'", "SECRET", 1), refunds, "broker.toml:4: "},
		{sound + "form = '+15555550199'", refunds, `broker.toml:9: unknown key "form"; the nearest valid key is "from"`},
		{strings.Replace(sound, "'run'", "'state/run'", 1), refunds, "inside state_dir"},
		{folders + twilio, refunds, "policy.toml:4: grant a needs a [stripe] table"},
		{folders + stripe, refunds, "verify_service"},
		{folders, "version = 1", ""},
		{sound, under(0), "root or the broker's own"},
		{sound, under(self), "root or the broker's own"},
		{"single_account = true\n" + sound, under(self), ""},
		{sound, under(61999), "shares an account"},
		{sound + "from = '+15555550199'", under(61999), ""},
		{sound + "psd2 = true", under(61999), ""},
		{sound, refunds + "workspace.w.root = 'DIR/work'", ""},
		{sound, refunds + "workspace.w.root = 'DIR'", "overlaps"},
		{sound, refunds + "workspace.w.root = 'DIR/state/new'", "overlaps"},
		{"single_account = true\n" + sound, refunds + "workspace.w.root = '/'", "overlaps"},
	} {
		expect(t, install(t, c[0], c[1]), c[2])
	}
}

func TestFilesWithinASubjectsReachAreRefused(t *testing.T) {
	for _, c := range []struct {
		name string
		mode fs.FileMode
		want string
	}{
		{"policy.toml", 0o644, ""},
		{"policy.toml", 0o646, "could change"},
		{"broker.toml", 0o644, ""},
		{"broker.toml", 0o646, "could change"},
		{".", 0o757, "could change"},
		{"run", 0o777 | fs.ModeSticky, "could change"},
		{"state", 0o755, "could read"},
		{"key", 0o640, ""},
		{"key", 0o604, "could read"},
		{"token", 0o602, "could change"},
	} {
		dir := install(t, sound, refunds)
		must(t, os.Chmod(filepath.Join(dir, c.name), c.mode))
		expect(t, dir, c.want)
	}
}

func TestCheckpointFolderThatASubjectCouldEmptyIsRefused(t *testing.T) {
	for mode, want := range map[fs.FileMode]string{0o755: "", 0o757: "could change"} {
		dir := install(t, sound+"\n[checkpoints]\nfolder = \"kept\"\n", refunds)
		must(t, os.Mkdir(filepath.Join(dir, "kept"), 0o700))
		must(t, os.Chmod(filepath.Join(dir, "kept"), mode))
		expect(t, dir, want)
	}
}
