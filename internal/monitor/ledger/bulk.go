package ledger

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"time"
	"unicode/utf8"
)

// Bulky arguments and results lie apart from the rows that deciding reads. They are written and
// erased a part to a transaction, so that no write is ever large, and they count against their subject's share.
const (
	// MaxInRow is the size in bytes above which arguments, or a result, are bulky.
	MaxInRow = 16 << 10
	// KeepBulk is how long they outlast their request.
	KeepBulk = 15 * time.Minute

	partSize = 128 << 10
	// attachWithin is how long a request has to take up what was stored for it.
	attachWithin = time.Minute
)

// unwanted is an end so long ago that what has it is erased at once.
var unwanted = time.UnixMilli(1)

// ErrTooMuchStored means that a subject has used up its allowance of bytes.
var ErrTooMuchStored = errors.New("the subject holds as much as it may")

// storeBulk stores JSON, and returns its id. Unless a request is soon saved with that, it is erased again.
func (l *Ledger) storeBulk(subject string, data []byte, allowance int64) (string, error) {
	id := randomHex(12)
	err := l.Write(func(tx *Tx) error {
		share := tx.Share(subject)
		if share.Stored >= allowance || l.crowdsDisk(share.Stored+share.Written+int64(len(data))) {
			return ErrTooMuchStored
		}
		tx.beginBulk(id, subject, len(data))
		return nil
	})
	if err != nil {
		return "", err
	}
	for n, part := range split(data) {
		if err := l.Write(func(tx *Tx) error { tx.putPart(id, n, part); return nil }); err != nil {
			return "", err
		}
	}
	return id, nil
}

// split cuts text into parts, between characters.
func split(text []byte) (parts [][]byte) {
	for len(text) > partSize {
		end := partSize
		for end > partSize-utf8.UTFMax && !utf8.RuneStart(text[end]) {
			end--
		}
		parts = append(parts, text[:end])
		text = text[end:]
	}
	return append(parts, text)
}

func (tx *Tx) beginBulk(id, subject string, size int) {
	tx.exec(`INSERT INTO bulk VALUES ($1, $2, $3, $4)`, id, subject, size, tx.Now.Add(attachWithin).UnixMilli())
	tx.changeShare(subject, func(s *Share) { s.Stored += int64(size) })
}

func (tx *Tx) putPart(id string, n int, part []byte) {
	extended := tx.exec(`UPDATE bulk SET ended = $2 WHERE id = $1`, id, tx.Now.Add(attachWithin).UnixMilli())
	if extended == 0 {
		tx.reject(errors.New("what was being stored has been erased"))
	}
	tx.exec(`INSERT INTO part VALUES ($1, $2, $3)`, id, n, string(part))
}

// endBulk sets when a bulk's request ended. With the zero time it has not, and the bulk is kept.
func (tx *Tx) endBulk(id string, ended time.Time) {
	if id != "" {
		tx.exec(`UPDATE bulk SET ended = $2 WHERE id = $1`, id, milliseconds(ended))
	}
}

// bulk returns what was stored, or nil if any of it has been erased.
func (tx *ReadTx) bulk(id string) []byte {
	var whole bytes.Buffer
	var size, n, parts int
	var part sql.RawBytes
	intact := true
	tx.each(`SELECT size, n, data FROM bulk JOIN part ON part.bulk = bulk.id WHERE bulk.id = $1 ORDER BY n`, []any{id}, func() {
		intact = intact && n == parts
		parts++
		whole.Grow(max(size-whole.Len(), 0))
		whole.Write(part)
	}, &size, &n, &part)
	if !intact || parts == 0 {
		return nil
	}
	return whole.Bytes()
}

// HasSpentBulk reports whether there is bulk for EraseBulk to erase.
func (tx *ReadTx) HasSpentBulk(retention time.Duration) bool {
	return tx.one(`SELECT ended FROM bulk WHERE ended <= $1 LIMIT 1`, []any{tx.bulkCutoff(retention)}, new(int64))
}

func (tx *ReadTx) bulkCutoff(retention time.Duration) int64 {
	return tx.Now.Add(-min(retention, KeepBulk)).UnixMilli()
}

// EraseBulk erases the bulky arguments and results that have outlasted their requests by KeepBulk, or by the retention if that is less.
func (l *Ledger) EraseBulk(ctx context.Context, retention time.Duration) error {
	return l.InSteps(ctx, func(tx *Tx) (more bool) {
		var id, subject string
		var size int64
		if !tx.one(`SELECT id, subject, size FROM bulk WHERE ended <= $1 ORDER BY ended LIMIT 1`, []any{tx.bulkCutoff(retention)}, &id, &subject, &size) {
			return false
		}
		// The first part goes first, so that a reader can tell that the rest is not whole.
		tx.exec(`DELETE FROM part WHERE bulk = $1 AND n = (SELECT MIN(n) FROM part WHERE bulk = $1)`, id)
		if !tx.one(`SELECT n FROM part WHERE bulk = $1 LIMIT 1`, []any{id}, new(int64)) {
			tx.exec(`DELETE FROM bulk WHERE id = $1`, id)
			tx.changeShare(subject, func(s *Share) { s.Stored -= size })
		}
		return true
	})
}
