package disk

import (
	"context"
	"io"
)

// Cancelable returns a reader that fails with ctx's error once ctx has ended, so that a long copy stops part way.
func Cancelable(ctx context.Context, r io.Reader) io.Reader { return cancelable{ctx, r} }

type cancelable struct {
	ctx    context.Context
	source io.Reader
}

func (c cancelable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.source.Read(p)
}
