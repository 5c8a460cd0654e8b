package process

import (
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/redact"
	"countersign/internal/worker/effect"
)

var envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (l *launch) readEnvironment() error {
	var names []string
	for _, pair := range l.job.Call.Args["env"] {
		name, value, ok := strings.Cut(pair, "=")
		switch {
		case !ok || !envName.MatchString(name) || strings.Contains(value, "\x00"):
			return effect.Refuse(reasons.InvalidEnv, "write --env as NAME=VALUE, with only letters, digits and _ in the name")
		case slices.Contains(names, name):
			return effect.Refuse(reasons.InvalidEnv, "--env sets %.40s twice; keep one", name)
		case name == "PATH" || name == "GCONV_PATH" || strings.HasPrefix(name, "LD_"):
			return effect.Refuse(reasons.InvalidEnv, "%.40s would change which code runs, so no grant allows it; leave it out", name)
		}
		names = append(names, name)
		l.spec.Env = append(l.spec.Env, pair)
		l.plan.Values = append(l.plan.Values, request.Value{Arg: "env", Text: name}, request.Value{Arg: "env", Text: value})
	}
	slices.Sort(names)
	l.plan.Attributes["env"], l.plan.Facts["env"] = names, strings.Join(names, " ")
	return nil
}

// checkSecrets checks what each secret is bound to. It reads none.
func (l *launch) checkSecrets() error {
	taken := slices.Clone(l.plan.Attributes["env"])
	for _, name := range l.plan.Secrets {
		s := l.job.Secrets[name]
		switch {
		case s == nil || !slices.ContainsFunc(l.names, func(n string) bool { return slices.Contains(s.Executables, n) }):
			return effect.Refuse(reasons.SecretNotBound, "no secret called %.40q may be given to this program", name)
		case strings.HasPrefix(l.names[0], "./") && len(l.options.Words["digest"]) == 0:
			return effect.Refuse(reasons.SecretNotBound, "a program in the workspace can be rewritten, so it gets a secret only if its grant has a digest; ask an administrator")
		case slices.Contains(taken, s.Env):
			return effect.Refuse(reasons.InvalidEnv, "secret %s goes in %s, which is already set; leave one out", name, s.Env)
		}
		taken = append(taken, s.Env)
		l.plan.Facts["secret "+name] = s.Env
		l.show("Secret", name+", as "+s.Env)
	}
	return nil
}

// addSecrets puts the secrets in the environment, and returns what takes them out of the output.
func (l *launch) addSecrets() (scrubber redact.Scrubber, err error) {
	for _, name := range l.plan.Secrets {
		s := l.job.Secrets[name]
		value, err := l.job.ReadSecret(name)
		if err == nil && (len(value) < redact.Shortest || strings.Contains(value, "\x00")) {
			err = errors.New("it is too short to be scrubbed from output, or holds a NUL")
		}
		if err != nil {
			slog.Warn("cannot use a secret", "secret", name, "error", err)
			return scrubber, effect.Refuse(reasons.SecretUnavailable, "secret %s cannot be used, so nothing ran; tell an administrator", name)
		}
		scrubber.Add(value, "[secret "+name+"]")
		l.spec.Env = append(l.spec.Env, s.Env+"="+value)
	}
	return scrubber, nil
}
