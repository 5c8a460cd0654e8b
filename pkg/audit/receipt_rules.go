package audit

// checkRules applies those of the log's rules that need only one request's records.
// Without them, a true countersignature could stand beside a claim of anything.
func (p Proven) checkRules() *Fault {
	s, first := newRules(), p.Records[0]
	var claim *Record
	for _, r := range p.Records {
		reason, message := "", ""
		switch {
		case !sameRequest(first, r) || claim != nil && r.Fingerprint != claim.Fingerprint:
			reason, message = "not_as_approved", "is not the same in each of its records"
		case r.Type == Claim:
			claim = &r
			reason, message = p.claim(s, claim)
		default:
			reason, message = s.step(s.digest(r.Request), &r)
		}
		if reason != "" {
			return &Fault{Seq: r.Seq, Reason: reason, Message: "the broker signed it, but it breaks a rule: request " + r.Request + " " + message}
		}
	}
	return nil
}

func sameRequest(a, b Record) bool {
	return a.Subject == b.Subject && a.Purpose == b.Purpose && a.Run == b.Run && a.Action == b.Action && a.Amount == b.Amount && a.Currency == b.Currency
}

// claim checks a claim against each reusable approval that the receipt shows for it, and then as a log would.
func (p Proven) claim(s *rules, r *Record) (reason, message string) {
	for _, a := range p.Approvals {
		if a.Request == r.Request {
			continue
		}
		// The request that it was given for took one use.
		id, left := s.digest(a.Request), approval{terms: s.terms(&a), amount: a.Amount, uses: max(int64(a.Uses)-1, 0), until: a.Expires.UnixMicro()}
		s.reusable[id] = left
		reason, message = s.spendReusable(id, r.Time.UnixMicro(), r)
		if reason != "" {
			return reason, message
		}
		s.reusable[id] = left
	}
	return s.claim(s.digest(r.Request), r)
}
