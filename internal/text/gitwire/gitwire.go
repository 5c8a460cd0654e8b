// Package gitwire reads what a push over git's smart HTTP asks for, and words a refusal that git will show.
// It accepts only what git itself sends, since a server could read anything else in another way.
package gitwire

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"countersign/internal/text/lazy"
)

// MaxCommands is the most bytes of a push before its pack.
const MaxCommands = 128 << 10

// Push is the start of a request to git-receive-pack.
type Push struct {
	Updates      []Update
	Options      []string // of git push -o
	Capabilities []string
}

// Update is one ref that is to move. An id of zeros is no object.
type Update struct{ Old, New, Ref string }

var (
	update  = lazy.Regexp(`^([0-9a-f]{40}|[0-9a-f]{64}) ([0-9a-f]{40}|[0-9a-f]{64}) (refs/[^\x00-\x20\x7f~^:?*\[\\\x{FFFD}]{1,255})$`)
	shallow = lazy.Regexp(`^shallow ([0-9a-f]{40}|[0-9a-f]{64})$`)
	oddRef  = lazy.Regexp(`/\.|\.\.|//|@\{|[./]$`)

	errMalformed = errors.New("it is not a list of refs as git sends one")
)

// ReadPush reads a push as far as its pack. A push with no updates is how git tries its credentials.
func ReadPush(body io.Reader) (p Push, err error) {
	body = io.LimitReader(body, MaxCommands)
	lines, err := readSection(body)
	if err != nil {
		return p, err
	}
	for _, line := range lines {
		command, capabilities, has := strings.Cut(line, "\x00")
		m := update().FindStringSubmatch(command)
		switch {
		case shallow().MatchString(line):
			continue
		case command == "push-cert":
			return p, errors.New("a signed push is not read; push without --signed")
		// A server takes capabilities from any line, so only the first may have them.
		case m == nil || len(m[1]) != len(m[2]) || oddRef().MatchString(m[3]) || has && p.Updates != nil:
			return p, errMalformed
		case has:
			p.Capabilities = strings.Fields(capabilities)
		}
		p.Updates = append(p.Updates, Update{m[1], m[2], m[3]})
	}
	if p.has("push-options") {
		p.Options, err = readSection(body)
	}
	return p, err
}

// has is generous, as some servers are: they find a capability wherever its name occurs.
func (p Push) has(capability string) bool {
	return slices.ContainsFunc(p.Capabilities, func(word string) bool { return strings.Contains(word, capability) })
}

// readSection reads packets up to a flush.
func readSection(r io.Reader) (lines []string, err error) {
	for {
		var prefix [4]byte
		if _, err := io.ReadFull(r, prefix[:]); err != nil {
			return nil, fmt.Errorf("its list of refs is cut short, or over %d KiB", MaxCommands>>10)
		}
		size, err := strconv.ParseUint(string(prefix[:]), 16, 16)
		if size == 0 && err == nil {
			return lines, nil
		}
		if size <= 4 || err != nil {
			return nil, errMalformed
		}
		line := make([]byte, size-4)
		if _, err := io.ReadFull(r, line); err != nil {
			return nil, errMalformed
		}
		lines = append(lines, strings.TrimSuffix(string(line), "\n"))
	}
}

func isNone(id string) bool { return strings.Trim(id, "0") == "" }

// Names returns what a grant's refs must match: each ref, with a colon before one that is deleted, and each option after "-o ".
func (p Push) Names() (names []string) {
	for _, u := range p.Updates {
		if isNone(u.New) {
			names = append(names, ":"+u.Ref)
		} else {
			names = append(names, u.Ref)
		}
	}
	for _, option := range p.Options {
		names = append(names, "-o "+option)
	}
	return names
}

func (u Update) String() string {
	switch {
	case isNone(u.New):
		return "DELETE " + u.Ref + ", which is at " + u.Old
	case isNone(u.Old):
		return "create " + u.Ref + " at " + u.New
	}
	return "move " + u.Ref + " from " + u.Old + " to " + u.New
}

// Rejection returns the report by which a server refuses every update, for a reason on one line. It is nil if the client asked for none.
func (p Push) Rejection(reason string) []byte {
	if !p.has("report-status") {
		return nil
	}
	packet := func(data string) string { return fmt.Sprintf("%04x%s", len(data)+4, data) }
	packets := []string{packet("unpack ok\n")}
	for _, u := range p.Updates {
		packets = append(packets, packet("ng "+u.Ref+" "+reason+"\n"))
	}
	packets = append(packets, "0000")
	if !p.has("side-band") {
		return []byte(strings.Join(packets, ""))
	}
	var banded strings.Builder
	for _, data := range packets {
		banded.WriteString(packet("\x01" + data))
	}
	return []byte(banded.String() + "0000")
}
