package simulator

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"math/big"
	"net/http"
	"slices"
	"time"
)

const (
	codeLifetime = 10 * time.Minute
	maxSends     = 5
	maxChecks    = 5
)

// VerifyOptions configures the Verify service.
type VerifyOptions struct {
	PSD2       bool // a code belongs to (To, Amount, Payee)
	CustomCode bool // whoever starts a verification may choose its code
	CodeLength int  // 0 means 6

	// Twilio's documents leave the rest open, so a client must be safe either way.

	ReuseSIDAfterCancel    bool // a start after a cancel revives the SID and its code
	ReuseCodeAfterCancel   bool // a start after a cancel has a new SID and the old code
	CancelLiftsLockout     bool // a verification that is out of checks can be canceled
	CanceledCheckIs200     bool // checking a canceled SID answers its status, not 404
	ExhaustedCheckIs404    bool // the sixth check answers 404, not 429 with 60202
	PSD2MismatchIs404      bool // another amount or payee answers 404, not pending
	CancelByPhoneIsRefused bool // an update needs the SID
}

type attempt struct {
	Time    time.Time `json:"time"`
	Channel string    `json:"channel"`
	SID     string    `json:"attempt_sid"`
}

type verification struct {
	sid, to, amount, payee, code, status string
	created                              time.Time
	sends                                []attempt
	checks                               int
}

// Configure replaces the Verify service's options.
func (t *Twilio) Configure(o VerifyOptions) {
	defer t.lock()()
	t.options = o
}

// Pending returns the SIDs of phone's verifications that a code could still approve.
func (t *Twilio) Pending(phone string) []string {
	defer t.lock()()
	var sids []string
	for _, v := range t.verifications {
		if v.to == phone && v.status == "pending" && !t.expired(v) {
			sids = append(sids, v.sid)
		}
	}
	return sids
}

func (t *Twilio) expired(v *verification) bool { return t.now().Sub(v.created) >= codeLifetime }

// find returns the newest match, or nil if that one is approved or expired: Twilio forgets those.
func (t *Twilio) find(match func(*verification) bool) *verification {
	for _, v := range slices.Backward(t.verifications) {
		if match(v) {
			if v.status == "approved" || t.expired(v) {
				break
			}
			return v
		}
	}
	return nil
}

func (t *Twilio) fetchService(*http.Request, string) reply {
	return answer(200, map[string]any{
		"sid": TwilioVerifyService, "account_sid": TwilioAccountSID, "friendly_name": "Countersign",
		"code_length": cmp.Or(t.options.CodeLength, 6), "psd2_enabled": t.options.PSD2, "custom_code_enabled": t.options.CustomCode,
	})
}

func (t *Twilio) startVerification(r *http.Request, _ string) reply {
	to, channel, custom := t.recipient(r), r.Form.Get("Channel"), r.Form.Get("CustomCode")
	amount, payee := t.transaction(r)
	switch {
	case !e164.MatchString(to):
		return t.failure(400, "60200", "Invalid parameter: To")
	case channel != "sms" && channel != "call":
		return t.failure(400, "60200", "Invalid parameter: Channel")
	case t.options.PSD2 && (amount == "" || payee == ""):
		return t.failure(400, "60206", "Amount and Payee are required")
	case r.Form.Has("CustomFriendlyName"), custom != "" && !t.options.CustomCode:
		return t.failure(403, "60204", "The service does not support this feature")
	}
	v := t.find(func(v *verification) bool { return v.to == to && v.amount == amount && v.payee == payee })
	if v != nil && v.status == "canceled" {
		switch {
		case t.options.ReuseSIDAfterCancel:
			v.status, v.sends, v.checks = "pending", nil, 0
		case t.options.ReuseCodeAfterCancel:
			custom, v = v.code, nil
		default:
			v = nil
		}
	}
	if v == nil {
		v = &verification{sid: newID("VE"), to: to, amount: amount, payee: payee,
			code: cmp.Or(custom, t.newCode()), status: "pending", created: t.now()}
		t.verifications = append(t.verifications, v)
	}
	if len(v.sends) >= maxSends || v.checks >= maxChecks {
		return t.failure(429, "60203", "Max send attempts reached")
	}
	v.sends = append(v.sends, attempt{t.now(), channel, newID("VL")})
	body := "Your Countersign verification code is: " + v.code
	if t.options.PSD2 {
		body = fmt.Sprintf("Your Countersign verification code for %s to %s is: %s", amount, payee, v.code)
	}
	t.texts = append(t.texts, Text{SID: v.sid, To: to, From: "Verify", Channel: channel, Body: body, Code: v.code, Time: t.now()})
	return answer(201, t.describe(v))
}

// transaction returns what a PSD2 service binds a code to. Other services ignore it.
func (t *Twilio) transaction(r *http.Request) (amount, payee string) {
	if !t.options.PSD2 {
		return "", ""
	}
	return r.Form.Get("Amount"), r.Form.Get("Payee")
}

func (t *Twilio) newCode() string {
	code := make([]byte, cmp.Or(t.options.CodeLength, 6))
	for i := range code {
		digit, _ := rand.Int(rand.Reader, big.NewInt(10)) // never fails
		code[i] = "0123456789"[digit.Int64()]
	}
	return string(code)
}

func (t *Twilio) fetchVerification(_ *http.Request, sid string) reply {
	v := t.find(func(v *verification) bool { return v.sid == sid })
	if v == nil {
		return t.notFound()
	}
	return answer(200, t.describe(v))
}

// updateVerification cancels or, as Twilio's does, approves with no code at all.
func (t *Twilio) updateVerification(r *http.Request, id string) reply {
	status := r.Form.Get("Status")
	if status != "canceled" && status != "approved" {
		return t.failure(400, "60200", "Invalid parameter: Status")
	}
	v := t.find(func(v *verification) bool { return v.sid == id || v.to == id && !t.options.CancelByPhoneIsRefused })
	if v == nil || v.status == "canceled" || v.checks >= maxChecks && !t.options.CancelLiftsLockout {
		return t.notFound()
	}
	v.status = status
	return answer(200, t.describe(v))
}

func (t *Twilio) check(r *http.Request, _ string) reply {
	sid, to, code := r.Form.Get("VerificationSid"), t.recipient(r), r.Form.Get("Code")
	amount, payee := t.transaction(r)
	switch {
	case sid == "" && to == "":
		return t.failure(400, "60221", "No target specified")
	case len(code) < 4 || len(code) > 10:
		return t.failure(400, "60200", "Invalid parameter: Code")
	case t.options.PSD2 && (amount == "" || payee == ""):
		return t.failure(400, "60206", "Amount and Payee are required")
	}
	v := t.find(func(v *verification) bool { return v.sid == sid || sid == "" && v.to == to })
	if v == nil {
		return t.notFound()
	}
	bound := v.amount == amount && v.payee == payee
	switch {
	case v.status == "canceled":
		if !t.options.CanceledCheckIs200 {
			return t.notFound()
		}
	case v.checks >= maxChecks && t.options.ExhaustedCheckIs404, !bound && t.options.PSD2MismatchIs404:
		return t.notFound()
	case v.checks >= maxChecks:
		return t.failure(429, "60202", "Max check attempts reached")
	case bound && code == v.code:
		v.status = "approved"
	default:
		v.checks++
	}
	body := t.describe(v)
	delete(body, "send_code_attempts")
	if v.checks >= maxChecks && v.status == "pending" {
		v.status = "max_attempts_reached" // the last wrong code is still answered as pending
	}
	return answer(200, body)
}

func (t *Twilio) describe(v *verification) map[string]any {
	body := map[string]any{
		"sid": v.sid, "service_sid": TwilioVerifyService, "account_sid": TwilioAccountSID, "to": v.to,
		"channel": v.sends[len(v.sends)-1].Channel, "status": v.status, "valid": v.status == "approved",
		"amount": nil, "payee": nil, "send_code_attempts": v.sends,
		"date_created": v.created.Format(time.RFC3339), "date_updated": t.now().Format(time.RFC3339),
	}
	if v.amount != "" {
		body["amount"], body["payee"] = v.amount, v.payee
	}
	return body
}
