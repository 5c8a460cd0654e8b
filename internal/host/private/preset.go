package private

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/request/attach"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/origin"
)

// Preset is what one agent host, or one service, needs: a key, and perhaps the way to its model.
type Preset struct {
	Name string // of the host's program, and of the secret
	Key  string // what to ask for

	Variable       string // that holds the key
	Header, Prefix string
	Origins        []string // of a service

	// Of a host.
	Base, BaseVariable string   // the model's URL, and what can name another
	Calls, Reads       []string // paths below it, for POST and for GET
	Env                []string

	Seeds func(base string) map[string]string // files for the agent's home
}

// Presets lists them all.
var Presets = []Preset{
	{
		Name: "claude", Key: "Anthropic API key", Variable: "ANTHROPIC_API_KEY", Header: "X-Api-Key",
		Base: "https://api.anthropic.com", BaseVariable: "ANTHROPIC_BASE_URL", Calls: []string{"/v1/messages", "/v1/messages/count_tokens"},
		Reads: []string{"/v1/models", "/v1/models/*", "/api/hello", "/api/claude_code/policy_limits", "/api/claude_code/settings"},
		Env:   []string{"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_AUTOUPDATER=1", "IS_SANDBOX=1"},
		Seeds: func(string) map[string]string {
			placeholder := attach.Placeholder("claude") // It knows a key that it may use by its last 20 characters.
			return map[string]string{".claude.json": fmt.Sprintf(`{"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": [%q]}}`, placeholder[len(placeholder)-20:])}
		},
	},
	{
		Name: "codex", Key: "OpenAI API key", Variable: "OPENAI_API_KEY", Header: "Authorization", Prefix: "Bearer ",
		Base: "https://api.openai.com/v1", BaseVariable: "OPENAI_BASE_URL", Calls: []string{"/responses", "/responses/compact"}, Reads: []string{"/models"},
		Seeds: func(base string) map[string]string {
			return map[string]string{".codex/config.toml": fmt.Sprintf(codexConfig, base)}
		},
	},
	{
		Name: "gemini", Key: "Gemini API key", Variable: "GEMINI_API_KEY", Header: "X-Goog-Api-Key",
		Base: "https://generativelanguage.googleapis.com", BaseVariable: "GOOGLE_GEMINI_BASE_URL", Calls: []string{"/v1beta/models/*"}, Reads: []string{"/v1beta/models", "/v1beta/models/*"},
		Seeds: func(string) map[string]string { return map[string]string{".gemini/settings.json": geminiSettings} },
	},
	{
		Name: "github", Key: "GitHub token", Variable: "GH_TOKEN", Header: "Authorization", Prefix: "Bearer ",
		Origins: []string{"https://github.com", "https://api.github.com"},
		Seeds: func(string) map[string]string { // Git still reads this where a host has turned its credential helpers off.
			return map[string]string{".netrc": "machine github.com login x-access-token password " + attach.Placeholder("github") + "\n"}
		},
	},
}

// Codex's own sandbox cannot start inside ours, which allows no further namespace.
const codexConfig = `model_provider = "countersign"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false

[features]
plugins = false

[analytics]
enabled = false

[model_providers.countersign]
name = "OpenAI, through Countersign"
base_url = %q
env_key = "OPENAI_API_KEY"
wire_api = "responses"
`

const geminiSettings = `{
  "security": {"auth": {"selectedType": "gemini-api-key"}},
  "privacy": {"usageStatisticsEnabled": false},
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}
}
`

// Choose returns the preset of a command, if it has one, and those that are named.
func Choose(command string, names []string) (chosen []Preset, err error) {
	var known []string
	for _, p := range Presets {
		known = append(known, p.Name)
		isNamed := slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), p.Name) })
		if isNamed || p.Name == filepath.Base(command) {
			chosen = append(chosen, p)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, strings.ToLower(strings.TrimSpace(name))) {
			return nil, wire.Errorf(reasons.Invalid, "there is no preset %.40q; --with takes %s", name, strings.Join(known, ", "))
		}
	}
	return chosen, nil
}

func (p Preset) base() string {
	return strings.TrimRight(strings.TrimSpace(cmp.Or(os.Getenv(p.BaseVariable), p.Base)), "/")
}

// Environment returns what the presets set in a sandbox.
func Environment(presets []Preset) (env []string) {
	for _, p := range presets {
		env = append(env, p.Env...)
		if p.base() != p.Base {
			env = append(env, p.BaseVariable+"="+p.base())
		}
	}
	return env
}

// Seeds returns the files that a new home starts with: those of the presets, and the caller's name for commits.
func Seeds(presets []Preset) map[string]func() string {
	seeds := map[string]func() string{".gitconfig": gitIdentity}
	for _, p := range presets {
		if p.Seeds == nil {
			continue
		}
		for name, content := range p.Seeds(p.base()) {
			seeds[name] = func() string { return content }
		}
	}
	return seeds
}

func gitIdentity() string {
	identity := "[user]\n"
	for _, key := range []string{"name", "email"} {
		get := exec.Command("/usr/bin/git", "config", "--global", "--includes", "--get", "user."+key)
		get.Dir = "/"
		if value, err := get.Output(); err == nil {
			identity += fmt.Sprintf("\t%s = \"%s\"\n", key, strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(strings.TrimSpace(string(value))))
		}
	}
	return identity
}

// marker is in a policy once the preset has been added to it.
func (p Preset) marker() string { return "[secret." + p.Name + "]" }

// tables returns the preset's part of a policy, and where its key may go.
func (p Preset) tables() (text string, origins []string, err error) {
	data := struct {
		Preset
		Root  string // of the paths
		Local bool
	}{Preset: p}
	if p.Base != "" {
		u, err := origin.Parse(p.base())
		if err != nil || u.Query != "" || u.Scheme != "https" && !u.Loopback() {
			return "", nil, wire.Errorf(reasons.Invalid, "$%s must be an https URL with no query, or an http one on this machine", p.BaseVariable)
		}
		data.Origins, data.Local = []string{u.Origin()}, u.Loopback()
		data.Root = strings.TrimSuffix(u.Resource(), "/")
	}
	return render("key.toml", data), data.Origins, nil
}
