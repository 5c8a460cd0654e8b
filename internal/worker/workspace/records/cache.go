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

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// cached keeps a failure too, so that a broken file is not parsed again for each request.
type cached struct {
	sync.Mutex
	info  os.FileInfo
	index *index
	err   error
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
	c.info, c.index = nil, nil
	if info.Size() > maxFile {
		return nil, fmt.Errorf("%s is larger than the limit of 256 MiB; import it into SQLite, and give the source a query", src.Path)
	}
	text := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := text.ReadFrom(transform.NewReader(io.LimitReader(f, info.Size()), unicode.BOMOverride(transform.Nop))); err != nil {
		return nil, fmt.Errorf("cannot read records: %w", err)
	}
	c.info = info
	c.index, c.err = build(src, text.Bytes())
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
