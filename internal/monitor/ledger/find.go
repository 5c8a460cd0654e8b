package ledger

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"countersign/internal/request"
)

const (
	selectWhole = `SELECT seq, doc, summary, body FROM request `
	selectBrief = `SELECT seq, doc, summary, NULL FROM request `
)

// Page is some of the requests that a query selects. A damaged row is left out, so that it holds up no other.
type Page struct {
	Requests []*request.Request
	Last     int64 // the place of its last row, from which the next page goes on
	More     bool  // it is full, so there may be another

	rows int
}

func (tx *ReadTx) page(query string, args ...any) (p Page) {
	var doc, body []byte
	var summary sql.NullString
	tx.each(query, args, func() {
		p.rows++
		r := &request.Request{Summary: summary.String}
		if err := json.Unmarshal(doc, r); err != nil || len(r.Records) == 0 {
			tx.ledger.noteDamage(p.Last, err)
			return
		}
		if body != nil {
			if err := json.Unmarshal(body, &r.Body); err != nil {
				tx.ledger.noteDamage(p.Last, err)
				r.Body = nil
			}
		}
		p.Requests = append(p.Requests, r)
	}, &p.Last, &doc, &summary, &body)
	return p
}

func (l *Ledger) noteDamage(seq int64, err error) {
	_, known := l.damaged.LoadOrStore(seq, true)
	if !known {
		slog.Error("a request's row is damaged", "first_record", seq, "error", err)
	}
}

// Damaged returns the first record of each request whose row this process has found damaged.
func (l *Ledger) Damaged() (all []int64) {
	for seq := range l.damaged.Range {
		all = append(all, seq.(int64))
	}
	slices.Sort(all)
	return all
}

func (tx *ReadTx) requests(query string, args ...any) []*request.Request {
	return tx.page(query, args...).Requests
}

// request returns the one request that a query selects, or nil. If its row is damaged, the transaction's caller gets an error.
func (tx *ReadTx) request(query string, args ...any) *request.Request {
	p := tx.page(query, args...)
	if p.rows > len(p.Requests) {
		tx.reject(fmt.Errorf("the request that begins at record %d is damaged", p.Last))
	}
	if len(p.Requests) == 0 {
		return nil
	}
	return p.Requests[0]
}

// Request returns a request with the body that its row holds, or nil. An id may be typed in either case.
func (tx *ReadTx) Request(id string) *request.Request {
	return tx.request(selectWhole+`WHERE id = $1`, strings.ToLower(id))
}

// Brief is Request without the body.
func (tx *ReadTx) Brief(id string) *request.Request {
	return tx.request(selectBrief+`WHERE id = $1`, strings.ToLower(id))
}

// Find is Brief for a caller that has other requests to see to: for a damaged row it returns nil, and no error.
func (tx *ReadTx) Find(id string) *request.Request {
	if found := tx.requests(selectBrief+`WHERE id = $1`, id); len(found) > 0 {
		return found[0]
	}
	return nil
}

// ByKey returns the request that has this Key, without its body, or nil.
func (tx *ReadTx) ByKey(key string) *request.Request {
	return tx.request(selectBrief+`WHERE repeat_key = $1`, key)
}

// ByDigest returns the newest request, without its body, that had or may yet have an effect, and whose Digest or Asked is this; or nil.
func (tx *ReadTx) ByDigest(digest string) *request.Request {
	resolved := tx.request(selectBrief+`WHERE digest = $1 ORDER BY seq DESC LIMIT 1`, digest)
	asked := tx.request(selectBrief+`WHERE asked = $1 ORDER BY seq DESC LIMIT 1`, digest)
	if resolved == nil || asked != nil && asked.Records[0] > resolved.Records[0] {
		return asked
	}
	return resolved
}

// Filter selects open requests of one status. Each way to use it has an index.
type Filter struct {
	Status  request.Status
	Subject *string // if set, only this subject's
	Run     string  // if set, only this run's
	After   int64   // only those whose first record is later
	Through int64   // if set, only those whose first record is no later
	Limit   int     // 0 for PageSize
	Whole   bool    // with the bodies that their rows hold
}

// PageSize is how many requests a page holds, unless its filter says otherwise.
const PageSize = 256

// Open returns a page of requests that are not settled, oldest first.
func (tx *ReadTx) Open(f Filter) Page {
	query := selectBrief
	if f.Whole {
		query = selectWhole
	}
	// The status and the limit are spelt out, so that a prepared statement's plan suits them.
	query += fmt.Sprintf(`WHERE %s AND status = '%s' AND seq > $1 AND seq <= $2`, isOpen, f.Status)
	args := []any{f.After, cmp.Or(f.Through, tx.Seq)}
	if f.Run != "" {
		query, args = query+` AND run = $3`, append(args, f.Run)
	} else if f.Subject != nil {
		query, args = query+` AND subject = $3`, append(args, *f.Subject)
	}
	limit := cmp.Or(f.Limit, PageSize)
	p := tx.page(fmt.Sprintf(`%s ORDER BY seq LIMIT %d`, query, limit), args...)
	p.Last, p.More = max(p.Last, f.After), p.rows == limit
	return p
}

// AllOpen returns every request of a status, oldest first. There may be very many that are pending, so a write never asks for those.
func (tx *ReadTx) AllOpen(f Filter) (all []*request.Request) {
	for more := true; more; {
		p := tx.Open(f)
		all = append(all, p.Requests...)
		f.After, more = p.Last, p.More
	}
	return all
}

// Expired returns a step's worth of the pending requests whose time is up, with their bodies.
func (tx *ReadTx) Expired() []*request.Request {
	return tx.requests(fmt.Sprintf(selectWhole+`WHERE status = 'pending' AND due <= $1 ORDER BY due LIMIT %d`, voidStep), tx.Now.UnixMilli())
}

// Due returns the requests of a status whose Due has come, the longest overdue first. In a fleet they
// are those that this broker took, and those of dead brokers that need nothing of their host.
func (tx *ReadTx) Due(status request.Status, limit int) []*request.Request {
	query := fmt.Sprintf(selectBrief+`WHERE status = '%s' AND due <= $1`, status)
	args := []any{tx.Now.UnixMilli()}
	if tx.ledger.Fleet() {
		query += ` AND (broker = $2 OR portable = 1 AND strpos($3, broker) = 0)`
		args = append(args, tx.ledger.Broker, strings.Join(tx.alive(), " "))
	}
	return tx.requests(fmt.Sprintf(`%s ORDER BY due LIMIT %d`, query, limit), args...)
}

// Recent returns a subject's newest 100 requests.
func (tx *ReadTx) Recent(subject string) []*request.Request {
	return tx.requests(selectBrief+`WHERE subject = $1 ORDER BY seq DESC LIMIT 100`, subject)
}

// History calls each for every request made since then, oldest first, with the body that its row holds if that is not erased.
func (l *Ledger) History(since time.Time, each func(*request.Request)) error {
	return l.snapshot(context.Background(), func(tx *ReadTx) {
		after := tx.lastBefore(since, 0)
		for {
			p := tx.page(selectWhole+`WHERE seq > $1 ORDER BY seq LIMIT 64`, after)
			if p.rows == 0 {
				return
			}
			for _, r := range p.Requests {
				each(r)
			}
			after = p.Last
		}
	})
}

// lastBefore returns the last record made before then, given that it is at least low.
// The log's times never go back, so it needs no index.
func (tx *ReadTx) lastBefore(then time.Time, low int64) int64 {
	for high := tx.Seq; low < high && tx.err == nil; {
		var at int64
		middle := (low + high + 1) / 2
		tx.one(`SELECT at FROM log WHERE seq = $1`, []any{middle}, &at)
		if at < then.UnixMilli() {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return low
}
