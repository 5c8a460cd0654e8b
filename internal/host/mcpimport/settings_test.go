package mcpimport

import (
	"strings"
	"testing"
)

func TestSecretsAreToldFromSettings(t *testing.T) {
	for pair, want := range map[string]bool{
		"API_KEY=a-short-one":                         true,
		"ID=0123456789abcdef0123":                     true,
		`HEADERS={"Authorization":"Bearer a-token"}`:  true,
		`HEADERS={"X-Api-Key": "a-token"}`:            true,
		"CONNECTION=Server=db;Password=a-password":    true,
		"SLACK_WEBHOOK_URL=https://hooks.example/a/b": true,
		"SIGNING_SECRET=https://hooks.example/a/b":    true,
		"SECRET_ACCESS_KEY=/starts-with-a-slash":      true,
		"API_URL=https://me:password@api.example":     true,
		"AUTH_URL=https://login.example/token":        false,
		"KEY_FILE=/srv/support/keys.json":             false,
		"REGION=europe-west":                          false,
		"USE_TOKEN=1":                                 false,
	} {
		if name, value, _ := strings.Cut(pair, "="); isSecret(name, value) != want {
			t.Errorf("%s: want %v", pair, want)
		}
	}
}
