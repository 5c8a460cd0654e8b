package ledger

import (
	"context"
	"database/sql"
	"strings"
	"time"
)

const (
	selectWhole = `SELECT doc, summary, body FROM request `
	selectBrief = `SELECT doc, summary, NULL FROM request `
)

func (tx *Tx) requests(query string, args ...any) (all []*Request) {
	var doc, body []byte
	var summary sql.NullString
	tx.each(query, args, func() {
		r := &Request{Summary: summary.String}
		if tx.decode(doc, r); body != nil {
			tx.decode(body, &r.Body)
		}
		all = append(all, r)
	}, &doc, &summary, &body)
	return all
}

func (tx *Tx) request(where string, arg any) *Request {
	if found := tx.requests(selectWhole+where, arg); len(found) > 0 {
		return found[0]
	}
	return nil
}

// Request returns a request with its body, or nil. An id may be typed in either case.
func (tx *Tx) Request(id string) *Request {
	return tx.request(`WHERE id = $1`, strings.ToLower(id))
}

// Brief is Request without the body.
func (tx *Tx) Brief(id string) *Request {
	if found := tx.requests(selectBrief+`WHERE id = $1`, strings.ToLower(id)); len(found) > 0 {
		return found[0]
	}
	return nil
}

// ByKey returns the request that has this Key, or nil.
func (tx *Tx) ByKey(key string) *Request { return tx.request(`WHERE repeat_key = $1`, key) }

// ByDigest returns the newest request with this Digest that had or may yet have an effect, or nil.
func (tx *Tx) ByDigest(digest string) *Request {
	return tx.request(`WHERE digest = $1 ORDER BY seq DESC LIMIT 1`, digest)
}

// Open returns the requests that are not settled, oldest first.
func (tx *Tx) Open() []*Request {
	return tx.requests(selectBrief + `WHERE ` + isOpen + ` ORDER BY seq`)
}

// Waiting counts a subject's requests that may yet be claimed.
func (tx *Tx) Waiting(subject string) (n int64) {
	for _, r := range tx.Open() {
		if r.Subject == subject && r.Waiting() {
			n++
		}
	}
	return n
}

// Due returns the requests whose Due has come: those that wait, then the longest overdue.
func (tx *Tx) Due() []*Request {
	return tx.requests(selectBrief+`WHERE due <= $1 ORDER BY status NOT IN ('pending', 'approved'), due LIMIT 1000`, tx.Now.UnixMilli())
}

// Recent returns a subject's newest 100 requests.
func (tx *Tx) Recent(subject string) []*Request {
	return tx.requests(selectBrief+`WHERE subject = $1 ORDER BY seq DESC LIMIT 100`, subject)
}

// History calls each for every request made since then, oldest first, with its body if that is not erased.
func (l *Ledger) History(since time.Time, each func(*Request)) error {
	return l.snapshot(context.Background(), func(tx *Tx) {
		after := tx.lastBefore(since, 0)
		for {
			page := tx.requests(selectWhole+`WHERE seq > $1 ORDER BY seq LIMIT 64`, after)
			if len(page) == 0 {
				return
			}
			for _, r := range page {
				each(r)
			}
			after = page[len(page)-1].Records[0]
		}
	})
}

// lastBefore returns the last record made before then, given that it is at least low.
// The log's times never go back, so it needs no index.
func (tx *Tx) lastBefore(then time.Time, low int64) int64 {
	for high := tx.Seq; low < high && tx.err == nil; {
		var at int64
		middle := (low + high + 1) / 2
		if tx.one(`SELECT at FROM log WHERE seq = $1`, []any{middle}, &at); at < then.UnixMilli() {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return low
}
