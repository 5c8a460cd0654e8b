package ledger

import (
	"encoding/json"
	"strconv"

	"countersign/internal/request"
	"countersign/internal/text/strictjson"
)

// convertToSchema2 indexes and counts the requests that are still open, moves their bulky
// arguments out of their rows, and withholds each stored result that is too deep to be read.
// The bodies of finished requests otherwise stay where they are, until retention erases them.
func (tx *Tx) convertToSchema2() {
	// guard "upgrade: a result too deep to read is withheld"
	tx.eachSeq(`octet_length(body) > `+strconv.Itoa(2*unreadableDepth), tx.withholdUnreadableResult)
	tx.eachSeq(`(due IS NOT NULL OR `+isOpen+`)`, func(seq int64) {
		for _, r := range tx.requests(selectWhole+`WHERE seq = $1`, seq) {
			tx.countStatus(r, request.New, r.Status)
			if r.Status == request.Unknown {
				tx.recountMoney(r, request.Running)
			}
			if data := bulkyArgs(r); data != nil {
				r.BulkyArgs = randomHex(12)
				tx.beginBulk(r.BulkyArgs, r.Subject, len(data))
				for n, part := range split(data) {
					tx.putPart(r.BulkyArgs, n, part)
				}
			}
			tx.save(r, false)
		}
	})
}

// eachSeq calls do for each request that a condition selects, oldest first.
func (tx *Tx) eachSeq(where string, do func(seq int64)) {
	var all []int64
	var seq int64
	tx.each(`SELECT seq FROM request WHERE `+where+` ORDER BY seq`, nil, func() { all = append(all, seq) }, &seq)
	for _, seq := range all {
		do(seq)
	}
}

// unreadableDepth is just short of the 10,000 levels at which Go stops decoding, since an answer adds a few.
const unreadableDepth = 9_990

func (tx *Tx) withholdUnreadableResult(seq int64) {
	var data []byte
	tx.one(`SELECT body FROM request WHERE seq = $1`, []any{seq}, &data)
	shallow, cut := strictjson.Prune(data, unreadableDepth)
	var body request.Body
	if !cut || json.Unmarshal(shallow, &body) != nil {
		return
	}
	body.Result = tooDeep
	tx.exec(`UPDATE request SET body = $2 WHERE seq = $1`, seq, tx.encode(body))
}
