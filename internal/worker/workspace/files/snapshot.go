package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

// The states of a path that holds no file. A file's is the hash of its content.
const (
	absent = "absent"
	folder = "folder"
)

func hashOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// snapshot is what a path held when it was read.
type snapshot struct {
	state   string
	content []byte // of a file that has at most maxContent bytes
	size    int64
	access  access
}

var errTooLarge = effect.Refuse(reasons.OverLimit, "the file is larger than your grant allows, or than the 4 MiB that can be read or written")

// checkRegular says why what is pinned at a location is not a plain file of at most limit bytes.
func (p *location) checkRegular(limit int64) error {
	switch {
	case p.leaf.IsDir():
		return effect.Refuse(reasons.IsAFolder, "that is a folder; name a file")
	case p.leaf.isLink():
		return errChanged
	case !p.leaf.Mode().IsRegular():
		return effect.Refuse(reasons.SpecialFile, "that is a pipe, a socket or a device, which the broker does not touch")
	case p.leaf.stat().Nlink > 1:
		return effect.Refuse(reasons.HardLink, "that file has another name, which may be outside your grant; work on a copy of it")
	case p.leaf.Size() > limit:
		return errTooLarge
	}
	return nil
}

// load reads the file that is pinned at a location, if it is usable.
func (p *location) load(ctx context.Context, limit int64) (s snapshot, err error) {
	if err := p.checkRegular(limit); err != nil {
		return s, err
	}
	f, err := openAt(p.dir.fd(), p.names[0], unix.O_RDONLY, 0)
	if err != nil {
		return s, err
	}
	defer f.close()
	if !os.SameFile(f.FileInfo, p.leaf.FileInfo) || f.stat().Nlink != 1 {
		return s, errChanged
	}
	var content bytes.Buffer
	hash := sha256.New()
	for err == nil {
		var n int64
		to := io.Writer(hash)
		if s.size <= maxContent {
			to = io.MultiWriter(hash, &content)
		}
		n, err = io.CopyN(to, f.file, 256<<10)
		s.size += n
		if s.size > limit { // It grew.
			return s, errTooLarge
		}
		if ctx.Err() != nil {
			return s, ctx.Err()
		}
	}
	if !errors.Is(err, io.EOF) {
		return s, err
	}
	// A second name that is removed just after the open would leave a count of one.
	again, err := p.dir.child(p.names[0])
	defer again.close()
	if err != nil || !os.SameFile(f.FileInfo, again.FileInfo) || again.stat().Nlink != 1 {
		return s, errChanged
	}
	s.state = hex.EncodeToString(hash.Sum(nil))
	if s.size <= maxContent {
		s.content = content.Bytes()
	}
	s.access, err = accessOf(f)
	return s, err
}

// snapshot returns what is at a location, without following a link.
func (p *location) snapshot(ctx context.Context, limit int64) (snapshot, error) {
	switch {
	case !p.found():
		return snapshot{state: absent}, nil
	case p.leaf.IsDir():
		return snapshot{state: folder}, nil
	case p.leaf.isLink():
		target, err := p.leaf.target()
		return snapshot{state: fmt.Sprintf("link to %q", target)}, err
	}
	return p.load(ctx, limit)
}
