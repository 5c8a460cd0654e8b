package gateway

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
)

const (
	// At most so many tokens are verified at once: of those that the broker has never accepted, and of the others.
	// The rest wait their turn, so a flood of strangers can hold up a token's first use, and nothing else.
	newAtOnce, knownAtOnce = 4, 32
	turnWithin             = 10 * time.Second

	// One caller has at most so many requests in progress, and so many bodies of more than maxBody.
	maxInProgress, maxLarge = 128, 2
	bodyWithin              = time.Minute
)

// Entrance has the broker verify a token. It is relay.Enter.
type Entrance func(ctx context.Context, token string) (*net.UnixConn, relay.Caller, error)

// semaphore has a slot for each element of its capacity.
type semaphore chan struct{}

// take waits a while for a slot. Unless it fails, the caller must call release.
func (s semaphore) take(ctx context.Context, within time.Duration) (release func(), err error) {
	release = func() { <-s }
	select {
	case s <- struct{}{}:
		return release, nil
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	select {
	case s <- struct{}{}:
		return release, nil
	case <-ctx.Done():
		return nil, wire.Errorf(reasons.Busy, "too many requests are in progress, so nothing was done; try again")
	}
}

// callers keeps remote agents and launchers apart from strangers, and from each other.
type callers struct {
	entrance     Entrance
	fresh, known semaphore

	mu       sync.Mutex
	accepted map[[sha256.Size]byte]relay.Caller // decides only which queue a token joins, and whose share it takes
	shares   map[relay.Caller]*share
}

type share struct{ requests, large semaphore }

func newCallers(e Entrance) *callers {
	return &callers{
		entrance: e, fresh: make(semaphore, newAtOnce), known: make(semaphore, knownAtOnce),
		accepted: map[[sha256.Size]byte]relay.Caller{}, shares: map[relay.Caller]*share{},
	}
}

// enter is an Entrance that waits its turn.
func (c *callers) enter(ctx context.Context, token string) (*net.UnixConn, relay.Caller, error) {
	key, queue := sha256.Sum256([]byte(token)), c.fresh
	c.mu.Lock()
	// guard "gateway: strangers do not delay a known token"
	if _, known := c.accepted[key]; known {
		queue = c.known
	}
	c.mu.Unlock()
	release, err := queue.take(ctx, turnWithin)
	if err != nil {
		return nil, relay.Caller{}, err
	}
	defer release()

	ctx, cancel := context.WithTimeout(ctx, turnWithin)
	defer cancel()
	conn, who, err := c.entrance(ctx, token)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.accepted) > maxClients {
		clear(c.accepted)
	}
	if err == nil {
		c.accepted[key] = who
	} else if wire.Has(err, reasons.BadToken) {
		delete(c.accepted, key)
	}
	return conn, who, err
}

// verify has the broker say whose a token is.
func (c *callers) verify(ctx context.Context, token string) (relay.Caller, error) {
	conn, who, err := c.enter(ctx, token)
	if err == nil {
		_ = conn.Close()
	}
	return who, err
}

// lastKnownAs returns whose a token was when it was last verified, or has that done now.
func (c *callers) lastKnownAs(ctx context.Context, token string) (relay.Caller, error) {
	c.mu.Lock()
	who, known := c.accepted[sha256.Sum256([]byte(token))]
	c.mu.Unlock()
	if known {
		return who, nil
	}
	return c.verify(ctx, token)
}

func (c *callers) shareOf(who relay.Caller) *share {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shares[who] == nil {
		c.shares[who] = &share{make(semaphore, maxInProgress), make(semaphore, maxLarge)}
	}
	return c.shares[who]
}

// bearer is one request of a caller whose token the broker has accepted. It is a client.Transport.
type bearer struct {
	*callers
	relay.Caller
	token string
	run   string
	body  []byte
}

// send has the broker verify the token again, and gives it one message in that name.
func (b *bearer) send(ctx context.Context, message, reply any) error {
	line, err := wire.Encode(message)
	if err != nil {
		return err
	}
	conn, _, err := b.enter(ctx, b.token)
	if err != nil {
		return err
	}
	defer conn.Close()
	return wire.Exchange(ctx, conn, line, reply)
}

func (b *bearer) Call(ctx context.Context, m client.Message, reply any) error {
	m.Run = b.run
	return b.send(ctx, m, reply)
}

// admit has a request's token verified, and only then reads its body. Unless it fails, the caller must call release.
func (c *callers) admit(w http.ResponseWriter, r *http.Request) (b *bearer, release func(), err error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	b = &bearer{callers: c, token: strings.TrimSpace(token), run: r.Header.Get("Countersign-Run")}
	if !strings.EqualFold(scheme, "Bearer") || b.token == "" {
		return nil, nil, wire.Refusef(reasons.BadToken, "this needs a token, in the header Authorization: Bearer TOKEN")
	}
	who, err := c.lastKnownAs(r.Context(), b.token)
	if err != nil {
		return nil, nil, err
	}
	// Its share comes before the queue, which it could otherwise fill.
	share := c.shareOf(who)
	// guard "gateway: a caller's requests are bounded"
	done, err := share.requests.take(r.Context(), 0)
	if err != nil {
		return nil, nil, err
	}
	b.Caller, err = c.verify(r.Context(), b.token)
	if err != nil {
		done()
		return nil, nil, err
	}
	prove(r, b.Caller)

	control := http.NewResponseController(w)
	_, _ = control.SetReadDeadline(time.Now().Add(bodyWithin)), control.SetWriteDeadline(time.Time{})
	body, forget, err := share.read(r)
	if err != nil {
		done()
		return nil, nil, err
	}
	_ = control.SetReadDeadline(time.Time{})
	b.body = body
	return b, func() { forget(); done() }, nil
}

// read returns a request's body. Unless it fails, the caller must call release when it no longer needs that.
func (s *share) read(r *http.Request) (body []byte, release func(), err error) {
	tooLarge := wire.Errorf(reasons.TooLarge, "the request is over the limit of 8 MiB")
	if r.ContentLength >= wire.MaxMessage {
		return nil, nil, tooLarge
	}
	release = func() {}
	body, unread := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	if len(body) > maxBody {
		release, err = s.large.take(r.Context(), turnWithin)
		if err != nil {
			return nil, nil, err
		}
		body, unread = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(body), r.Body), wire.MaxMessage))
	}
	switch {
	case len(body) == wire.MaxMessage:
		err = tooLarge
	case unread != nil:
		err = wire.Errorf(reasons.Invalid, "the request's body did not arrive whole within a minute")
	default:
		return body, release, nil
	}
	release()
	return nil, nil, err
}
