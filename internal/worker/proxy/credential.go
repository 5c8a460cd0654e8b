package proxy

import (
	"encoding/base64"
	"strings"

	"countersign/internal/request/attach"
	"countersign/internal/request/reasons"
	"countersign/internal/text/lazy"
	"countersign/internal/worker/effect"
)

// credential is a header's value, split around the placeholder that it holds.
type credential struct {
	secret        string // its name, or "" if the value has no placeholder
	before, after string
	basic         bool // before and after are inside Basic's base64
}

// readCredential finds a placeholder that is all of a value, follows its first word, or is a half of Basic's pair.
// One in any other place is refused: there the server would see the agent's own text beside the secret.
func readCredential(header, value string) (c credential, err error) {
	text := value
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		if pair, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded)); err == nil {
			text, c.basic = string(pair), true
		}
	}
	c.secret = attach.SecretIn(text)
	if c.secret == "" {
		return c, nil
	}
	c.before, c.after, _ = strings.Cut(text, attach.Placeholder(c.secret))
	fits := c.after == "" && prefix().MatchString(c.before)
	if c.basic {
		isPassword := c.after == "" && strings.Count(c.before, ":") == 1 && strings.HasSuffix(c.before, ":")
		fits = isPassword || c.before == "" && strings.HasPrefix(c.after, ":")
	}
	if !fits {
		return c, effect.Refuse(reasons.InvalidHeader, "a placeholder must end the header %.40s, after no more than a word such as Bearer, or be the name or password of Basic", header)
	}
	return c, nil
}

// prefix matches such as "Bearer " and "Token token=".
var prefix = lazy.Regexp(`^([A-Za-z][A-Za-z0-9-]{0,31} )?([A-Za-z_-]{1,32}=)?$`)

// with returns the header's value with the secret in it.
func (c credential) with(value string) string {
	text := c.before + value + c.after
	if c.basic {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(text))
	}
	return text
}
