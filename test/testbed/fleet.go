package testbed

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Postgres starts a server that lasts as long as the test. It skips the test if PostgreSQL is not installed.
func (b *Bed) Postgres() *Postgres {
	b.T.Helper()
	p, err := StartPostgres()
	if b.Must(err); p == nil {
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
	h := &Bed{T: b.T, Twilio: b.Twilio, Stripe: b.Stripe, SMTP: b.SMTP}
	var err error
	h.Dir, err = publicTemp("cs-")
	b.Must(err)
	b.T.Cleanup(func() {
		if h.Stop(syscall.SIGKILL); b.T.Failed() {
			log := h.BrokerLog()
			b.T.Logf("another broker's log ends:\n%s", log[max(0, len(log)-3000):])
		}
		_ = os.RemoveAll(h.Dir)
	})
	h.State, h.Public = h.Mkdir("state", Broker, 0o700), h.Mkdir("run", Broker, 0o755)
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
