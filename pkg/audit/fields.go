package audit

import "bytes"

// fields is what replaying needs from a record, each as it is spelt there, or nil.
type fields struct {
	policy, request, subject, purpose, run, action, fingerprint, amount, currency []byte
	status, reason, by, verification, quorum, approval, uses, expires             []byte
}

// read takes the fields that follow a record's type. All that it needs come before the first object.
func (f *fields) read(b []byte) bool {
	for len(b) > 0 {
		key, rest, ok := word(b, `,"`)
		if !ok || len(rest) < 2 || rest[0] != ':' {
			return false
		}
		var value []byte
		switch rest[1] {
		case '{':
			return true
		case '"':
			if value, b, ok = word(rest, `:"`); !ok {
				return false
			}
		default:
			end := bytes.IndexByte(rest, ',')
			if end < 0 {
				end = len(rest)
			}
			value, b = rest[1:end], rest[end:]
		}
		f.set(key, value)
	}
	return true
}

func (f *fields) set(key, value []byte) {
	switch string(key) {
	case "policy":
		f.policy = value
	case "request":
		f.request = value
	case "subject":
		f.subject = value
	case "purpose":
		f.purpose = value
	case "run":
		f.run = value
	case "action":
		f.action = value
	case "fingerprint":
		f.fingerprint = value
	case "amount":
		f.amount = value
	case "currency":
		f.currency = value
	case "status":
		f.status = value
	case "reason":
		f.reason = value
	case "by":
		f.by = value
	case "verification":
		f.verification = value
	case "quorum":
		f.quorum = value
	case "approval":
		f.approval = value
	case "uses":
		f.uses = value
	case "expires":
		f.expires = value
	}
}

// scope joins the fields that every use of an approval shares. A record is one line, so none holds the separator.
func (f *fields) scope() []byte {
	return bytes.Join([][]byte{f.policy, f.subject, f.purpose, f.run, f.action, f.currency}, []byte("\n"))
}
