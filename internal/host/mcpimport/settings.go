package mcpimport

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/host/disk"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/text/redact"
	"countersign/internal/worker/sandbox/space"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// server is one entry, on its way to a plugin.
type server struct {
	plugin.Adoption
	root  string // of the subject's workspace, or ""
	notes []string
}

func (s *server) note(format string, args ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
}

var variable = regexp.MustCompile(`\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}`)

// expand fills in ${NAME}, ${env:NAME} and ${NAME:-default}.
func expand(text string) (expanded string, err error) {
	expanded = variable.ReplaceAllStringFunc(text, func(whole string) string {
		m := variable.FindStringSubmatch(whole)
		value := cmp.Or(os.Getenv(m[1]), m[2])
		if value == "" && !strings.Contains(whole, ":-") {
			err = fmt.Errorf("it uses %.60s, which is not set here; set that, or write the value in the file", whole)
		}
		return value
	})
	return expanded, err
}

var (
	secretName = regexp.MustCompile(`(?i)key|token|secret|passw|pwd|credential|auth|cookie`)
	placeName  = regexp.MustCompile(`(?i)(url|uri|endpoint|path|file|dir)$`)
	// embedded matches a secret within a longer setting, such as a list of headers or a connection string.
	embedded = regexp.MustCompile(`(?i)bearer |(key|token|secret|passw\w*|pwd|authorization)["']?\s*(=|:[\s"'])`)
	// opaque matches a long word with a digit in it, which is neither a path nor a URL.
	opaque     = regexp.MustCompile(`^[\w+=.-][\w+=./-]{19,}$`)
	notInAName = regexp.MustCompile(`[^A-Za-z0-9_.@-]+`)
)

// isSecret errs towards yes, since a secret that is taken for a setting is shown to approvers.
func isSecret(name, value string) bool {
	isPlace := placeName.MatchString(name) && (filepath.IsAbs(value) || strings.Contains(value, "://"))
	named := secretName.MatchString(name) && !isPlace || strings.Contains(strings.ToLower(name), "webhook")
	looksIt := embedded.MatchString(value) || opaque.MatchString(value) && strings.ContainsAny(value, "0123456789")
	u, err := url.Parse(value)
	inURL := err == nil && u.Host != "" && (u.User != nil || secretName.MatchString(u.RawQuery))
	return inURL || len(value) >= redact.Shortest && (named || looksIt)
}

func (s *server) addSecret(label, value string, secret policy.Secret) {
	name := strings.ToLower(notInAName.ReplaceAllString(s.Name+"-"+label, "-"))
	name = name[:min(len(name), 64)]
	secret.Ref, secret.Plugins = "vault:"+name, []string{s.Name}
	s.Bound[name], s.Values[name] = &secret, value
}

func (s *server) addHeaders(headers map[string]scalar) error {
	u, err := plugin.ParseURL(s.URL)
	if err != nil {
		return fmt.Errorf("its URL must be https, and have no query or password")
	}
	s.URL = u.String()
	if u.Loopback() {
		s.Addresses = []string{"127.0.0.1", "::1"}
	}
	for name, written := range headers {
		value, err := expand(string(written))
		if err != nil {
			return err
		}
		if token, ok := strings.CutPrefix(value, "Bearer "); ok && strings.EqualFold(name, "Authorization") {
			value = strings.TrimSpace(token)
		}
		if len(value) < redact.Shortest {
			return fmt.Errorf("only a header that holds a secret can be sent, and %.40s is too short for one; remove it", name)
		}
		s.addSecret(name, value, policy.Secret{Origins: []string{u.Origin()}, Header: name})
	}
	return nil
}

func (s *server) addEnv(env map[string]scalar) error {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		value, err := expand(string(env[name]))
		if err != nil {
			return err
		}
		if err := s.addDatabase(value); err != nil {
			return err
		}
		switch inside, shown := s.inWorkspace(value); {
		case name == "PATH" || name == "HOME" || name == "LANG":
		case isSecret(name, value):
			s.addSecret(name, value, policy.Secret{Env: name})
		case filepath.IsAbs(value) && !shown:
			s.Env = append(s.Env, name+"="+filepath.Join(space.Data, filepath.Base(value)))
			s.note("%s now leads into its data folder, which starts empty", name)
		default:
			s.Env = append(s.Env, name+"="+inside)
		}
	}
	return nil
}

// inWorkspace returns a word as the plugin must have it, and whether it is a path in the subject's workspace.
func (s *server) inWorkspace(word string) (inside string, shown bool) {
	if s.root == "" || !filepath.IsAbs(word) || !disk.Within(filepath.Clean(word), s.root) {
		return word, false
	}
	s.Workspace = "write"
	return filepath.Join("/workspace", strings.TrimPrefix(filepath.Clean(word), s.root)), true
}

func (s *server) addArgs(args []string) error {
	for i, written := range args {
		word, err := expand(written)
		if err == nil {
			err = s.addDatabase(word)
		}
		if err != nil {
			return err
		}
		word = s.withoutPassword(word)
		flag, value, joined := strings.Cut(word, "=")
		if !joined || !strings.HasPrefix(flag, "-") {
			flag, value = "", word
		}
		if !joined && i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.HasPrefix(word, "-") {
			flag = args[i-1]
		}
		inside, shown := s.inWorkspace(value)
		switch {
		// guard "import: no secret becomes an argument"
		case isSecret(flag, value) && !hasOnlyAName(value):
			return fmt.Errorf("its argument %d looks like a secret, and every account can see arguments; move it under env, if the server takes it there", i+1)
		case !shown && (filepath.IsAbs(value) || strings.HasPrefix(value, "~")):
			return fmt.Errorf("it is given the path %.200s, and a plugin sees only its caller's workspace; give the subject one that holds it", value)
		}
		s.Argv = append(s.Argv, strings.TrimSuffix(word, value)+inside)
	}
	return nil
}

// hasOnlyAName reports whether a word is a database's URL with a user's name and no password.
func hasOnlyAName(word string) bool {
	u, err := url.Parse(word)
	if err != nil || defaultPorts[u.Scheme] == "" {
		return false
	}
	_, has := u.User.Password()
	return !has && !secretName.MatchString(u.RawQuery)
}

// withoutPassword moves the password of a PostgreSQL URL to the variable that its clients read.
func (s *server) withoutPassword(word string) string {
	u, err := url.Parse(word)
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") {
		return word
	}
	password, has := u.User.Password()
	if !has || len(password) < redact.Shortest {
		return word
	}
	s.addSecret("PGPASSWORD", password, policy.Secret{Env: "PGPASSWORD"})
	u.User = url.User(u.User.Username())
	return u.String()
}

var defaultPorts = map[string]string{"postgres": "5432", "postgresql": "5432", "mysql": "3306", "redis": "6379", "rediss": "6379", "mongodb": "27017"}

// addDatabase gives the plugin plain TCP to the server that a word is the URL of, if it is one.
func (s *server) addDatabase(word string) error {
	u, err := url.Parse(word)
	if err != nil || defaultPorts[u.Scheme] == "" || u.Host == "" {
		return nil //nolint:nilerr // It is some other word.
	}
	target := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
	spec, _ := action.Lookup("plugin.install")
	for _, o := range spec.Options {
		if o.Name == "connect" && o.Check(target) != "" {
			return fmt.Errorf("it cannot be given plain TCP to %.100s: %s", target, o.Check(target))
		}
	}
	if !slices.Contains(s.Connect, target) {
		s.Connect = append(s.Connect, target)
		s.note("it has plain TCP to %s", target)
	}
	return nil
}
