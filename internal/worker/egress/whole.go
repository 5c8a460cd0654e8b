package egress

import (
	"context"
	"io"
	"net/http"
)

// WholeBody returns a reply's body, which fails in place of an end that comes once the request is canceled.
// A server that sees the connection closing may finish its reply in good order, and Go would pass that on as the end.
func WholeBody(res *http.Response) io.ReadCloser {
	if res.ContentLength >= 0 || res.Body == http.NoBody {
		return res.Body
	}
	return wholeBody{res.Body, res.Request.Context()}
}

type wholeBody struct {
	io.ReadCloser
	ctx context.Context
}

func (b wholeBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	// guard "network: a canceled reply is never whole"
	if err == io.EOF && b.ctx.Err() != nil {
		return n, b.ctx.Err()
	}
	return n, err
}
