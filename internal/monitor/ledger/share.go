package ledger

import (
	"encoding/json"
	"maps"
	"slices"
	"syscall"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/budget"
)

// Share is what one subject takes up of the ledger. It is kept up as requests
// move, so that checking an allowance costs the same however many are open.
type Share struct {
	Subject string `json:"subject"`
	Pending int64  `json:"pending,omitempty"`
	// Approved requests are not yet claimed.
	Approved int64 `json:"approved,omitempty"`
	Running  int64 `json:"running,omitempty"`
	Unknown  int64 `json:"unknown,omitempty"`

	Stored  int64     `json:"stored,omitempty"`  // bytes of bulk
	Written int64     `json:"written,omitempty"` // bytes of all else, on Day
	Day     time.Time `json:"day,omitzero"`      // a midnight in UTC
}

// Waiting counts the requests that may yet be claimed.
func (s Share) Waiting() int64 { return s.Pending + s.Approved }

var shares = Collection[Share]("share")

// Share returns a subject's share.
func (tx *ReadTx) Share(subject string) Share {
	if s, changed := tx.shares[subject]; changed {
		return s
	}
	s := Share{Subject: subject}
	text, found := shares.Text(tx, subject)
	if found && json.Unmarshal(text, &s) != nil {
		s = tx.recount(subject)
	}
	return s.on(tx.Now)
}

// recount works out a share whose item is damaged. Only the day's count of bytes is lost.
func (tx *ReadTx) recount(subject string) Share {
	s := Share{Subject: subject}
	var status string
	var n int64
	tx.each(`SELECT status, COUNT(*) FROM request WHERE `+isOpen+` AND subject = $1 GROUP BY status`, []any{subject},
		func() { s.add(request.Status(status), n) }, &status, &n)
	tx.one(`SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM bulk WHERE subject = $1`, []any{subject}, &s.Stored)
	return s
}

// Shares returns the share of each subject that has made a request.
func (tx *ReadTx) Shares() (all []Share) {
	var subjects []string
	var subject string
	tx.each(`SELECT id FROM item WHERE kind = $1 ORDER BY id`, []any{string(shares)}, func() { subjects = append(subjects, subject) }, &subject)
	for _, subject := range subjects {
		all = append(all, tx.Share(subject))
	}
	return all
}

func (s Share) on(now time.Time) Share {
	if today := now.Truncate(budget.Day); !s.Day.Equal(today) {
		s.Day, s.Written = today, 0
	}
	return s
}

// changeShare changes a share in memory. A batch of writes saves each share once, at its end.
func (tx *Tx) changeShare(subject string, change func(*Share)) {
	s := tx.Share(subject)
	change(&s)
	if tx.shares == nil {
		tx.shares = map[string]Share{}
	}
	tx.shares[subject] = s
}

func (tx *Tx) saveShares() {
	for _, subject := range slices.Sorted(maps.Keys(tx.shares)) {
		s := tx.shares[subject]
		shares.putQuietly(tx, subject, &s)
	}
	tx.shares = nil
}

// Charge counts bytes that a subject has caused to be stored.
func (tx *Tx) Charge(subject string, bytes int) {
	if subject != "" && subject != Everyone {
		tx.changeShare(subject, func(s *Share) { s.Written += int64(bytes) })
	}
}

// countStatus keeps the counts of open requests, and what a run's waiting requests would draw.
func (tx *Tx) countStatus(r *request.Request, from, to request.Status) {
	if from == to {
		return
	}
	tx.changeShare(r.Subject, func(s *Share) {
		s.add(from, -1)
		s.add(to, 1)
	})
	switch {
	case to.Waiting() && !from.Waiting():
		tx.countWaitingDraws(r, 1)
	case from.Waiting() && !to.Waiting():
		tx.countWaitingDraws(r, -1)
	}
}

func (s *Share) add(status request.Status, n int64) {
	switch status {
	case request.Pending:
		s.Pending += n
	case request.Approved:
		s.Approved += n
	case request.Running:
		s.Running += n
	case request.Unknown:
		s.Unknown += n
	}
}

// CrowdsDisk reports whether a share is larger than the disk's free space. A subject is refused from
// then on, whatever its allowances, so it can fill at most half of the space that was free.
func (l *Ledger) CrowdsDisk(s Share) bool { return l.crowdsDisk(s.Stored + s.Written) }

func (l *Ledger) crowdsDisk(bytes int64) bool {
	const negligible = 1 << 20
	if bytes <= negligible {
		return false
	}
	free, known := l.FreeSpace()
	// guard "shares: half of the disk"
	return known && bytes > free
}

// FreeSpace returns the bytes that are left on the ledger's disk. A database server's are not known.
func (l *Ledger) FreeSpace() (free int64, known bool) {
	var fs syscall.Statfs_t
	if l.Fleet() || syscall.Statfs(l.options.StateDir, &fs) != nil {
		return 0, false
	}
	return int64(fs.Bavail * uint64(fs.Bsize)), true
}
