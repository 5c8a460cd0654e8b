package ledger

import (
	"strconv"
	"time"
)

// Collection is a small collection in the ledger, such as the switches or the phones.
// Its name and the JSON of T are part of the stored format.
type Collection[T any] string

// Get returns an item, or nil.
func (k Collection[T]) Get(r Reader, id string) *T {
	text, found := k.Text(r, id)
	if !found {
		return nil
	}
	item := new(T)
	r.reader().decode(text, item)
	return item
}

// Text returns an item as it is stored.
func (k Collection[T]) Text(r Reader, id string) (text []byte, found bool) {
	found = r.reader().one(`SELECT value FROM item WHERE kind = $1 AND id = $2`, []any{string(k), id}, &text)
	return text, found
}

// Decode returns the item that Text gave, or nil if that or the transaction has failed.
func (Collection[T]) Decode(r Reader, text []byte) *T {
	tx, item := r.reader(), new(T)
	tx.decode(text, item)
	if tx.err != nil {
		return nil
	}
	return item
}

// All returns every item, in the order of their ids.
func (k Collection[T]) All(r Reader) []*T {
	tx := r.reader()
	items := []*T{}
	var data []byte
	tx.each(`SELECT value FROM item WHERE kind = $1 ORDER BY id`, []any{string(k)}, func() {
		items = append(items, new(T))
		tx.decode(data, items[len(items)-1])
	}, &data)
	return items
}

// Put stores an item.
func (k Collection[T]) Put(tx *Tx, id string, item *T) {
	tx.changed = true
	k.putQuietly(tx, id, item)
}

// putQuietly stores an item that nobody waits for.
func (k Collection[T]) putQuietly(tx *Tx, id string, item *T) {
	tx.exec(`INSERT INTO item VALUES ($1, $2, $3) ON CONFLICT (kind, id) DO UPDATE SET value = excluded.value`, string(k), id, tx.encode(item))
}

// Delete removes an item.
func (k Collection[T]) Delete(tx *Tx, id string) {
	tx.changed = true
	tx.exec(`DELETE FROM item WHERE kind = $1 AND id = $2`, string(k), id)
}

// Personal is a collection of personal data, such as a run's handles or a record's
// notes. Its values are erased with their run, or after the retention.
// The schema calls the table "held", and the collection's name "shelf".
type Personal[T any] string

// Get returns a value, or nil.
func (s Personal[T]) Get(r Reader, id string) (value *T) {
	tx := r.reader()
	var data []byte
	if tx.one(`SELECT value FROM held WHERE shelf = $1 AND id = $2`, []any{string(s), id}, &data) {
		tx.decode(data, &value)
	}
	return value
}

// All returns every value, in the order of their ids.
func (s Personal[T]) All(r Reader) []T {
	tx := r.reader()
	values := []T{}
	var data []byte
	tx.each(`SELECT value FROM held WHERE shelf = $1 ORDER BY id`, []any{string(s)}, func() {
		values = append(values, *new(T))
		tx.decode(data, &values[len(values)-1])
	}, &data)
	return values
}

// Put stores a value, and returns its size, for the caller to Charge.
func (s Personal[T]) Put(tx *Tx, id string, value T) (size int) {
	data := tx.encode(value)
	tx.exec(`INSERT INTO held VALUES ($1, $2, $3, $4) ON CONFLICT (shelf, id) DO UPDATE SET at = excluded.at, value = excluded.value`,
		string(s), id, tx.Now.UnixMilli(), data)
	return len(s) + len(id) + len(data)
}

// eraseValuesBefore erases some of the personal data that was stored before then, and reports whether there may be more.
func (tx *Tx) eraseValuesBefore(then time.Time) (more bool) {
	return tx.eraseValues(`at < $1`, then.UnixMilli())
}

// eraseValuesOf erases some of a run's personal data, and reports whether there may be more.
func (tx *Tx) eraseValuesOf(run string) (more bool) {
	return tx.eraseValues(`shelf = $1`, string(OfRun[any](run)))
}

func (tx *Tx) eraseValues(where string, arg any) (more bool) {
	var keys [][2]string
	var key [2]string
	var size, total, rows int
	tx.each(`SELECT shelf, id, octet_length(value) FROM held WHERE `+where+` LIMIT `+strconv.Itoa(valuesStep), []any{arg}, func() {
		rows++
		if total < eraseBytes {
			keys = append(keys, key)
			total += size
		}
	}, &key[0], &key[1], &size)
	for _, key := range keys {
		tx.exec(`DELETE FROM held WHERE shelf = $1 AND id = $2`, key[0], key[1])
	}
	return rows == valuesStep || rows > len(keys)
}
