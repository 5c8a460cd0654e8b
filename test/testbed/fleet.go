package testbed

import (
	"os"
	"path/filepath"
	"strings"
)

// Postgres starts a server that lasts as long as the test. It skips the test if PostgreSQL is not installed.
func (b *Bed) Postgres() *Postgres {
	b.T.Helper()
	p, err := StartPostgres()
	b.Must(err)
	if p == nil {
		b.T.Skipf("PostgreSQL is not installed")
	}
	b.T.Cleanup(p.Close)
	return p
}

// UseDatabase points the config at a database.
func (b *Bed) UseDatabase(url string) {
	b.T.Helper()
	b.Write("etc/postgres-url", url, Broker, 0o600)
	b.Edit(b.Config, "", "database = \"file:postgres-url\"\n")
}

// Host returns another host of the same fleet, not yet started: the same config, secrets and providers, with folders of its own.
func (b *Bed) Host() *Bed {
	b.T.Helper()
	h := &Bed{Installation: Installation{T: b.T, Twilio: b.Twilio, Stripe: b.Stripe, SMTP: b.SMTP}}
	h.makeFolders()
	h.own(h.State, Broker, 0o700)
	h.own(h.Public, Broker, 0o755)
	b.T.Cleanup(h.close)
	h.Config, h.Policy = filepath.Join(h.Dir, "etc/broker.toml"), filepath.Join(h.Dir, "etc/policy.toml")
	entries, err := os.ReadDir(filepath.Join(b.Dir, "etc"))
	b.Must(err)
	for _, e := range entries {
		data, err := os.ReadFile(filepath.Join(b.Dir, "etc", e.Name()))
		b.Must(err)
		h.Write("etc/"+e.Name(), strings.ReplaceAll(string(data), b.Dir, h.Dir), Broker, 0o600)
	}
	return h
}
