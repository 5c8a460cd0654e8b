package simulator

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Twilio simulates Verify v2 and Messages behind one URL.
type Twilio struct {
	Server
	options       VerifyOptions
	verifications []*verification
	texts         []Text
	delivery      Delivery
	spellings     map[string]string
}

// A Text is one message or voice call to a phone.
type Text struct {
	SID       string    `json:"sid"` // VE… from Verify, SM… from Messages
	To        string    `json:"to"`
	From      string    `json:"from"`
	Channel   string    `json:"channel"` // sms or call
	Body      string    `json:"body"`
	Code      string    `json:"code,omitempty"`       // only from Verify
	Status    string    `json:"status,omitempty"`     // only from Messages
	ErrorCode int       `json:"error_code,omitempty"` // why it was not delivered
	Time      time.Time `json:"time"`
}

// Delivery is what becomes of texts from Messages. Codes from Verify always arrive, as they need no registered sender.
type Delivery struct {
	Status    string // what a fetch reports; "" means delivered
	ErrorCode int    // such as 30034, for a US sender that is not registered; 0 means 30003
}

var e164 = regexp.MustCompile(`^\+[1-9][0-9]{6,14}$`)

// NewTwilio starts a Twilio simulator on a loopback address; "" picks a free port.
func NewTwilio(addr string) (*Twilio, error) {
	const service, account = "/v2/Services/" + TwilioVerifyService, "/2010-04-01/Accounts/" + TwilioAccountSID
	t := &Twilio{spellings: map[string]string{}}
	err := t.start(addr, t, []route{
		{"GET", service, t.fetchService},
		{"POST", service + "/Verifications", t.startVerification},
		{"GET", service + "/Verifications/*", t.fetchVerification},
		{"POST", service + "/Verifications/*", t.updateVerification},
		{"POST", service + "/VerificationCheck", t.check},
		{"POST", account + "/Messages.json", t.createMessage},
		{"GET", account + "/Messages.json", t.listMessages},
		{"GET", account + "/Messages/*.json", t.fetchMessage},
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

// Texts returns all that was sent to phone, oldest first; "" means every phone.
func (t *Twilio) Texts(phone string) []Text {
	defer t.lock()()
	return slices.DeleteFunc(append([]Text{}, t.texts...), func(x Text) bool { return phone != "" && x.To != phone })
}

// Messages is [Twilio.Texts] without the codes from Verify.
func (t *Twilio) Messages(phone string) []Text {
	return slices.DeleteFunc(t.Texts(phone), func(x Text) bool { return x.Code != "" })
}

// Codes returns the codes sent to phone, oldest first, resent ones included.
func (t *Twilio) Codes(phone string) []string {
	var codes []string
	for _, x := range t.Texts(phone) {
		if x.Code != "" {
			codes = append(codes, x.Code)
		}
	}
	return codes
}

// Code returns the newest code sent to phone, spent or not, or "".
func (t *Twilio) Code(phone string) string {
	codes := t.Codes(phone)
	if len(codes) == 0 {
		return ""
	}
	return codes[len(codes)-1]
}

// Checks counts the code checks that arrived.
func (t *Twilio) Checks() int { return t.Calls("POST", "/VerificationCheck") }

// SetMessageStatus changes what a fetch reports, for instance to "undelivered".
func (t *Twilio) SetMessageStatus(sid, status string) error {
	defer t.lock()()
	m := t.message(sid)
	if m == nil {
		return fmt.Errorf("no message %q", sid)
	}
	m.Status = status
	return nil
}

// SetDelivery decides what becomes of texts from now on.
func (t *Twilio) SetDelivery(d Delivery) {
	defer t.lock()()
	t.delivery = d
}

// Respell makes Messages and Verify treat the number given as the number spelt, and report the latter.
// Twilio does this when it drops a trunk digit.
func (t *Twilio) Respell(given, spelt string) {
	defer t.lock()()
	t.spellings[given] = spelt
}

// SetMessageTo changes whom a fetch says that a text went to.
func (t *Twilio) SetMessageTo(sid, to string) error {
	defer t.lock()()
	m := t.message(sid)
	if m == nil {
		return fmt.Errorf("no message %q", sid)
	}
	m.To = to
	return nil
}

// recipient returns the phone that a call names, in Twilio's spelling.
func (t *Twilio) recipient(r *http.Request) string {
	given := r.Form.Get("To")
	return cmp.Or(t.spellings[given], given)
}

func (t *Twilio) admit(r *http.Request, execute func() reply) reply {
	if user, password, _ := r.BasicAuth(); user != TwilioAccountSID || password != TwilioAuthToken {
		return t.failure(401, "", "Authenticate")
	}
	return execute()
}

func (t *Twilio) failure(status int, code, message string) reply {
	n, err := strconv.Atoi(code)
	if err != nil {
		n = cmp.Or(map[int]int{401: 20003}[status], 20000+status)
	}
	return answer(status, map[string]any{"code": n, "message": message, "more_info": "", "status": status})
}

func (t *Twilio) notFound() reply { return t.failure(404, "", "The requested resource was not found") }

func (t *Twilio) createMessage(r *http.Request, _ string) reply {
	m := Text{SID: newID("SM"), To: t.recipient(r), From: r.Form.Get("From"), Channel: "sms",
		Body: r.Form.Get("Body"), Status: cmp.Or(t.delivery.Status, "delivered"), ErrorCode: t.delivery.ErrorCode, Time: t.now()}
	switch {
	case !e164.MatchString(strings.TrimPrefix(m.To, "whatsapp:")):
		return t.failure(400, "21211", "Invalid 'To' phone number")
	case !e164.MatchString(m.From) && r.Form.Get("MessagingServiceSid") == "":
		return t.failure(400, "21606", "Invalid 'From' phone number")
	case m.Body == "":
		return t.failure(400, "21602", "Message body is required")
	case utf8.RuneCountInString(m.Body) > 1600:
		return t.failure(400, "21617", "The message body exceeds 1600 characters")
	}
	t.texts = append(t.texts, m)
	m.Status = "queued" // only a fetch tells of delivery
	return answer(201, messageFields(m))
}

func (t *Twilio) fetchMessage(_ *http.Request, id string) reply {
	m := t.message(strings.TrimSuffix(id, ".json"))
	if m == nil {
		return t.notFound()
	}
	return answer(200, messageFields(*m))
}

// listMessages serves the first page only, newest first.
func (t *Twilio) listMessages(r *http.Request, _ string) reply {
	size, err := strconv.Atoi(cmp.Or(r.Form.Get("PageSize"), "50"))
	if err != nil || size < 1 {
		return t.failure(400, "20001", "Invalid PageSize")
	}
	from, to := r.Form.Get("From"), t.recipient(r)
	page := []map[string]any{}
	for _, m := range slices.Backward(t.texts) {
		selected := m.Code == "" && (from == "" || m.From == from) && (to == "" || m.To == to)
		if selected && len(page) < size {
			page = append(page, messageFields(m))
		}
	}
	return answer(200, map[string]any{"messages": page, "page": 0, "page_size": size})
}

func (t *Twilio) message(sid string) *Text {
	i := slices.IndexFunc(t.texts, func(x Text) bool { return x.SID == sid && x.Code == "" })
	if i < 0 {
		return nil
	}
	return &t.texts[i]
}

func messageFields(m Text) map[string]any {
	var errorCode any
	if m.Status == "undelivered" || m.Status == "failed" {
		errorCode = cmp.Or(m.ErrorCode, 30003)
	}
	return map[string]any{
		"sid": m.SID, "account_sid": TwilioAccountSID, "to": m.To, "from": m.From, "body": m.Body,
		"status": m.Status, "direction": "outbound-api", "error_code": errorCode,
		"date_created": m.Time.Format(time.RFC1123Z),
	}
}
