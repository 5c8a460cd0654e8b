package report

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"

	"countersign/pkg/policy"
)

// maxOpening is more than the length of a policy record's rule opening.
const maxOpening = 256

// Policy is a policy file, and the records of a log that refer to it. A record has only a salted hash
// of the file. The salt is in the opening beside the record, so the caller must Write the whole log to it.
type Policy struct {
	parsed  *policy.Policy
	ending  []byte // of an opening that names this file
	tail    []byte // of what was written, since an opening may span two writes
	commits map[string]bool
}

// ParsePolicy reads a policy, and the files of its services. Its accounts need not exist on this host.
func ParsePolicy(name, source string) (*Policy, error) {
	source, err := policy.Include(name, source, func(path string) (string, error) {
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(name), path)
		}
		text, err := os.ReadFile(path)
		return string(text), err
	})
	if err != nil {
		return nil, err
	}
	parsed, err := policy.Parse(name, source, func(string) (uint32, error) { return policy.NoAccount, nil })
	if err != nil {
		return nil, err
	}
	ending := fmt.Appendf(nil, `"value":"sha256:%x"}`, sha256.Sum256([]byte(source)))
	return &Policy{parsed: parsed, ending: ending, commits: map[string]bool{}}, nil
}

// Write notes the commitment of each opening that names the file. One that no record holds counts for nothing.
func (p *Policy) Write(b []byte) (int, error) {
	p.tail = append(p.tail, b...)
	for rest := p.tail; ; {
		at := bytes.Index(rest, p.ending)
		if at < 0 {
			break
		}
		end := at + len(p.ending)
		if start := bytes.LastIndexByte(rest[:at], '{'); start >= 0 {
			sum := sha256.Sum256(rest[start:end])
			p.commits[hex.EncodeToString(sum[:])] = true
		}
		rest = rest[end:]
	}
	p.tail = append(p.tail[:0], p.tail[max(0, len(p.tail)-maxOpening):]...)
	return len(b), nil
}

// Version returns the newest policy version in the log whose bytes are the file's, or 0.
func (l *Log) Version(p *Policy) (version int64) {
	for _, r := range l.versions {
		if p.commits[r.Rule] {
			version = r.Policy
		}
	}
	return version
}

// inForce marks the columns in which the file was the active policy.
func (l *Log) inForce(p *Policy, whole period) (on [columns]bool) {
	for i, r := range l.versions {
		until := whole.until
		if i+1 < len(l.versions) {
			until = l.versions[i+1].Time.UnixMilli()
		}
		for c := whole.column(r.Time.UnixMilli()); p.commits[r.Rule] && c <= whole.column(until); c++ {
			on[c] = true
		}
	}
	return on
}
