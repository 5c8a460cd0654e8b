package config

import (
	"net/url"
	"time"

	"countersign/internal/host/secret"
	"countersign/internal/text/tomlfile"
)

// Checkpoints is the [checkpoints] table.
type Checkpoints struct {
	Every       time.Duration
	Folder, URL string
	Token       secret.Ref
	CAFile      string
}

func (c *Config) checkpoints(t *tomlfile.Table) *Checkpoints {
	if t == nil {
		return nil
	}
	k := &Checkpoints{
		Every: max(t.Duration("every", 5*time.Minute), time.Second), Folder: c.path(t.String("folder"), ""),
		URL: t.String("url"), Token: c.secret(t, "token"), CAFile: c.path(t.String("ca_file"), ""),
	}
	u, err := url.Parse(k.URL)
	switch {
	case k.URL == "" && k.Folder == "":
		t.Errorf("folder", "[checkpoints] needs a folder, a url or both")
	case k.URL == "" && (k.Token != "" || k.CAFile != ""):
		t.Errorf("url", "token and ca_file are for a url; add one, or remove them")
	case k.URL != "" && (err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil):
		t.Errorf("url", `url must look like "https://HOST/PATH", with no password in it; use token for that`)
	}
	return k
}
