package ledger

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"
)

// Queue is a collection of work that falls due at set times. Looking for what is due costs the same however much is not.
// Its name and the JSON of T are part of the stored format.
type Queue[T any] string

// Queued is one entry of a queue.
type Queued[T any] struct {
	Work T
	id   string
}

func queueTime(at time.Time) string { return fmt.Sprintf("%016d", at.UnixMilli()) }

// Push adds work.
func (q Queue[T]) Push(tx *Tx, due time.Time, work T) Queued[T] {
	entry := Queued[T]{work, fmt.Sprintf("%s %016d %s", queueTime(due), tx.Seq, randomHex(4))}
	Collection[T](q).Put(tx, entry.id, &work)
	return entry
}

// Due returns up to limit entries whose time has come, the longest overdue first. One that is damaged has the zero Work.
func (q Queue[T]) Due(r Reader, limit int) (due []Queued[T]) {
	tx := r.reader()
	var id string
	var data []byte
	query := `SELECT id, value FROM item WHERE kind = $1 AND id < $2 ORDER BY id LIMIT ` + strconv.Itoa(limit)
	tx.each(query, []any{string(q), queueTime(tx.Now.Add(time.Millisecond))}, func() {
		entry := Queued[T]{id: id}
		_ = json.Unmarshal(data, &entry.Work) // Its taker removes it, so that it holds up no other.
		due = append(due, entry)
	}, &id, &data)
	return due
}

// Remove takes an entry out.
func (q Queue[T]) Remove(tx *Tx, entry Queued[T]) { Collection[T](q).Delete(tx, entry.id) }

// Ended holds the id of each request with Posts whose outcome has changed.
var Ended = Queue[string]("ended")
