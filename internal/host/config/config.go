// Package config reads broker.toml, and checks that a host is fit for a policy.
package config

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/host/secret"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/wire"
	"countersign/internal/text/origin"
	"countersign/internal/text/tomlfile"
)

// DefaultPath is where --config points unless it is given.
const DefaultPath = "/etc/countersign/broker.toml"

// Usual returns the config to use when none is named: the system's, or that of this account's private broker
// where clients would use that one. Root means the system's whenever there is one, since its broker may just be stopped.
func Usual() string {
	_, noSystem := os.Stat(DefaultPath)
	if wire.Dir() != wire.PrivatePublicDir() || os.Geteuid() == 0 && noSystem == nil && os.Getenv("COUNTERSIGN_DIR") == "" {
		return DefaultPath
	}
	return privatePath()
}

func privatePath() string { return filepath.Join(wire.PrivateDir(), filepath.Base(DefaultPath)) }

// Private returns the config of this account's private broker, or "" if it has none. Root has none here, since under sudo its home may be another's.
func Private() string {
	if _, err := os.Stat(privatePath()); err != nil || wire.PrivateDir() == "" || os.Geteuid() == 0 {
		return ""
	}
	return privatePath()
}

// Config is broker.toml. Its paths are absolute.
type Config struct {
	Path          string
	Policy        string
	StateDir      string
	PublicDir     string
	SingleAccount bool
	CAFile        string        // more roots for the requests that it makes for agents, or ""
	Metrics       string        // an address for Prometheus, or ""
	Retention     time.Duration // of arguments
	Simulated     bool          // some provider is a simulator

	Database              secret.Ref // a PostgreSQL URL, for a fleet
	DatabaseAllowFsyncOff bool       // its server may report fsync=off

	Twilio *Twilio
	Stripe *Stripe
	SMTP   *SMTP

	Checkpoints *Checkpoints

	Gateway *Gateway
	Slack   *Slack
	Ntfy    *Ntfy

	policyDir string
	secrets   []secret.Ref // in files
	stored    []secret.Ref // in the vault or the keychain
	vaultKey  secret.Ref
}

// Twilio is the [twilio] table.
type Twilio struct {
	AccountSID, APIKey  string
	AuthToken           secret.Ref
	VerifyService, From string
	PSD2                bool
	BaseURL             string
}

// Stripe is the [stripe] table.
type Stripe struct {
	Key     secret.Ref
	BaseURL string
}

// SMTP is the [smtp] table.
type SMTP struct {
	Address, Username string
	Password          secret.Ref
	From              string
	ImplicitTLS       bool
	CAFile            string
}

// ReadFile returns the text of a config or policy file.
func ReadFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, tomlfile.MaxSize+1))
	return string(data), err
}

// Load reads a config file. It reads no secret. If the file is TOML but has
// mistakes, Load returns what it could read along with the error.
func Load(path string) (*Config, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	source, err := ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the config: %w; name it with --config, or create it with 'countersign-broker init'", err)
	}
	file, t, err := tomlfile.Parse(path, source)
	if err != nil {
		return nil, err
	}
	c := &Config{Path: path, SingleAccount: t.Bool("single_account"), Metrics: t.String("metrics")}
	c.Policy = c.path(t.String("policy"), "policy.toml")
	c.policyDir = filepath.Dir(c.Policy)
	c.StateDir = c.path(t.String("state_dir"), "/var/lib/countersign")
	c.PublicDir = c.path(t.String("public_dir"), "/run/countersign")
	c.CAFile = c.path(t.String("ca_file"), "")
	c.Retention = t.Duration("retention", 90*24*time.Hour)
	c.Database = c.secret(t, "database")
	c.DatabaseAllowFsyncOff = t.Bool("database_allow_fsync_off")
	if c.DatabaseAllowFsyncOff && c.Database == "" {
		t.Errorf("database_allow_fsync_off", "database_allow_fsync_off is only for a PostgreSQL ledger; set database, or remove it")
	}
	if disk.Within(c.PublicDir, c.StateDir) {
		t.Errorf("public_dir", "public_dir is inside state_dir, which only the broker may enter; choose another folder")
	}
	c.vaultKey = c.secret(t, "vault_key")
	if store, _ := c.vaultKey.Stored(); store == "vault" {
		t.Errorf("vault_key", "the vault cannot hold its own key; use file: or keychain:")
	}
	if t := t.Table("twilio"); t != nil {
		t.Require("account_sid", "auth_token")
		c.Twilio = &Twilio{
			AccountSID: t.String("account_sid"), APIKey: t.String("api_key"), AuthToken: c.secret(t, "auth_token"),
			VerifyService: t.String("verify_service"), From: t.String("from"), PSD2: t.Bool("psd2"), BaseURL: c.baseURL(t),
		}
	}
	if t := t.Table("stripe"); t != nil {
		t.Require("key")
		c.Stripe = &Stripe{Key: c.secret(t, "key"), BaseURL: c.baseURL(t)}
	}
	if t := t.Table("smtp"); t != nil {
		t.Require("address", "from")
		c.SMTP = &SMTP{
			Address: t.String("address"), Username: t.String("username"), Password: c.secret(t, "password"), From: t.String("from"),
			ImplicitTLS: t.Choice("tls", "starttls", "implicit") == "implicit", CAFile: c.path(t.String("ca_file"), ""),
		}
	}
	c.Checkpoints = c.checkpoints(t.Table("checkpoints"))
	c.Gateway, c.Slack, c.Ntfy = gateway(t.Table("gateway")), c.slack(t.Table("slack")), c.ntfy(t.Table("ntfy"))
	return c, file.Err()
}

// Ledger says where this config's ledger is.
func (c *Config) Ledger() ledger.Options {
	o := ledger.Options{StateDir: c.StateDir, PublicDir: c.PublicDir, Simulated: c.Simulated, AllowFsyncOff: c.DatabaseAllowFsyncOff}
	if c.Database != "" {
		o.Database = func() (string, error) { return c.Credential(c.Database) }
	}
	return o
}

// Secrets returns the reader of a policy's secrets. It refuses the stored secrets that this
// config uses: with a provider's own key, a request could go round every limit on money.
func (c *Config) Secrets() secret.Resolver {
	return secret.Resolver{Dir: c.StateDir, VaultKey: c.vaultKey, Reserved: c.stored}
}

// Credential reads a secret that this config names.
func (c *Config) Credential(ref secret.Ref) (string, error) {
	return secret.Resolver{Dir: c.StateDir, VaultKey: c.vaultKey}.Read(ref)
}

func (c *Config) path(path, fallback string) string {
	switch {
	case path == "" && fallback == "":
		return ""
	case path == "":
		return c.path(fallback, "")
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	}
	return filepath.Join(filepath.Dir(c.Path), path)
}

func (c *Config) secret(t *tomlfile.Table, key string) secret.Ref {
	ref := secret.Ref(t.String(key))
	if ref == "" {
		return ""
	}
	if store, _ := ref.Stored(); store != "" {
		c.stored = append(c.stored, ref)
		return ref
	}
	if ref.File() == "" {
		t.Errorf(key, `%s must be a reference such as "file:NAME", "vault:NAME" or "keychain:NAME", never the secret itself; move the secret to a file that only the broker can read`, key)
	}
	ref = secret.Ref("file:" + c.path(ref.File(), ""))
	c.secrets = append(c.secrets, ref)
	return ref
}

func (c *Config) baseURL(t *tomlfile.Table) string {
	text := t.String("base_url")
	if text == "" {
		return ""
	}
	c.Simulated = true
	if u := origin.Simulator(text); u != nil && u.Scheme == "http" {
		return "http://" + u.Host
	}
	t.Errorf("base_url", `base_url is for a simulator on loopback, such as "http://127.0.0.1:7001"; remove it to use the real service`)
	return ""
}

// Sandboxes returns where programs and plugins have their space on disk.
func (c *Config) Sandboxes() string { return filepath.Join(c.StateDir, "sandboxes") }
