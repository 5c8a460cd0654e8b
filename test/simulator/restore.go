package simulator

import "fmt"

// RestoreRefund stores a refund that another simulator made, under its own ID. Its charge must be seeded.
func (s *Stripe) RestoreRefund(r Refund) error {
	defer s.lock()()
	if _, ok := s.objects[r.Charge].(*Charge); !ok {
		return fmt.Errorf("no charge %q", r.Charge)
	}
	s.put(&r, "refund")
	s.tally(&r, +1)
	return nil
}

// RestoreVerification makes a code that another simulator sent live again, and puts its text on the phone.
func (t *Twilio) RestoreVerification(text Text) {
	defer t.lock()()
	t.verifications = append(t.verifications, &verification{
		sid: text.SID, to: text.To, code: text.Code, status: "pending", created: t.now(),
		sends: []attempt{{t.now(), text.Channel, newID("VL")}},
	})
	t.texts = append(t.texts, text)
}
