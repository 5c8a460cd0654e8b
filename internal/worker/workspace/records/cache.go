package records

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// cached keeps a failure too, so that a broken file is not parsed again for each request.
type cached struct {
	sync.Mutex
	info    os.FileInfo
	index   *index
	err     error
	settles time.Time // before which its last line may be half written
}

// A last line with no end may be half written. Its record is served once the file has
// stayed the same for this long, which is longer for a file that is seen to change in place.
const settleNew, settleRewritten = 2 * time.Second, time.Minute

// unsettled returns for how much longer the last line of a source's file may be half written.
func (s *Store) unsettled(src Source) time.Duration {
	entry, _ := s.files.LoadOrStore(src, &cached{})
	c := entry.(*cached)
	c.Lock()
	defer c.Unlock()
	if left := time.Until(c.settles); left <= settleRewritten { // A file from the future is not being written now.
		return left
	}
	return 0
}

// settled returns an index in which a key's record is whole. It waits briefly for that.
func (s *Store) settled(ctx context.Context, src Source, key string) (*index, error) {
	for waited := false; ; waited = true {
		x, err := s.index(ctx, src)
		if err != nil {
			return nil, err
		}
		left := s.unsettled(src)
		// guard "records: a half-written row is not served"
		if left <= 0 || !x.endsWith(key) {
			return x, nil
		}
		if waited || left > settleNew {
			return nil, fmt.Errorf("%s: %w: the file is changing, and its last line has no end", src.Path, ErrRecord)
		}
		select {
		case <-time.After(left):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// index returns as soon as ctx ends. A file that is being indexed goes on being so, for the other callers: they
// share this worker, which the broker would kill if it did not answer a canceled call.
func (s *Store) index(ctx context.Context, src Source) (*index, error) {
	entry, _ := s.files.LoadOrStore(src, &cached{})
	var x *index
	loaded := make(chan error, 1)
	go func() {
		var err error
		x, err = entry.(*cached).load(ctx, src)
		loaded <- err
	}()
	select {
	case err := <-loaded:
		return x, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *cached) load(ctx context.Context, src Source) (*index, error) {
	c.Lock()
	defer c.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f, info, err := open(src.Path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if os.SameFile(c.info, info) && c.info.Size() == info.Size() && c.info.ModTime().Equal(info.ModTime()) {
		return c.index, c.err
	}
	rewritten := os.SameFile(c.info, info)
	c.info, c.index = nil, nil
	if info.Size() > maxFile {
		return nil, fmt.Errorf("%s is larger than the limit of 256 MiB; import it into SQLite, and give the source a query", src.Path)
	}
	text := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := text.ReadFrom(transform.NewReader(io.LimitReader(f, info.Size()), unicode.BOMOverride(transform.Nop))); err != nil {
		return nil, fmt.Errorf("cannot read records: %w", err)
	}
	c.info, c.settles = info, time.Time{}
	whole := text.Bytes()
	if last := bytes.LastIndexAny(whole, "\r\n"); last < len(whole)-1 {
		wait := settleNew
		if rewritten {
			wait = settleRewritten
		}
		c.settles = info.ModTime().Add(wait)
	}
	c.index, c.err = build(src, whole)
	return c.index, c.err
}

// open does not wait for a writer if path is a pipe.
func open(path string) (*os.File, os.FileInfo, error) {
	notRegular := fmt.Errorf("%s is not a plain file; name a CSV, JSON Lines or SQLite file", path)
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // A worker could not open it to find out.
		return nil, nil, notRegular
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read records: %w", err)
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = notRegular
	}
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return f, info, nil
}
