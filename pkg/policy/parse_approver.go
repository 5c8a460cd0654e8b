package policy

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"countersign/internal/text/address"
	"countersign/internal/text/lazy"
	"countersign/internal/text/tomlfile"
)

var (
	slackUser = lazy.Regexp(`^[UW][A-Z0-9]{2,20}$`)
	ntfyTopic = lazy.Regexp(`^[A-Za-z0-9_-]{1,64}$`)
)

func (p parser) approver(name string, t *tomlfile.Table) {
	a := &Approver{
		Name: checkName(t, "", name), Hours: hours(t), UID: NoAccount,
		Channel: "sms", TextsPerHour: t.Int("texts_per_hour", 1, 30),
	}
	a.methods[0] = Code
	copy(a.methods[:], methods(t))
	if a.Uses(Code) {
		t.Require("phone")
	}
	if a.Uses(Slack) {
		t.Require("slack")
	}
	if t.Get("account") != nil || a.Uses(Code) || a.Uses(Terminal) {
		a.Account, a.UID = p.account(t)
	}
	if channel := t.Choice("channel", "sms", "call", "voice"); channel != "" && channel != "sms" {
		a.Channel = "call"
	}
	addresses := addressesOf(t)
	a.Phone, a.Slack = addresses[ViaSMS], addresses[ViaSlack]
	told := notify(t, addresses)
	for i, service := range Services() {
		a.notify[i] = told[service]
	}
	if a.Uses(Slack) && a.Slack != "" && told[ViaSlack] == "" {
		t.Errorf("notify", `the method "slack" approves from a Slack message, so notify must list "slack"`)
	}
	p.Approvers[name] = a
	p.section("approver", name, t, nil)
}

// addressKeys gives the key that holds an approver's address at each service.
var addressKeys = map[Service]string{ViaSlack: "slack", ViaNtfy: "ntfy", ViaSMS: "phone", ViaEmail: "email"}

func addressesOf(t *tomlfile.Table) map[Service]string {
	addresses := map[Service]string{}
	read := func(service Service, parse func(string) (string, bool), want string) {
		key := addressKeys[service]
		text := t.String(key)
		if text == "" {
			return
		}
		parsed, ok := parse(text)
		if !ok {
			t.Errorf(key, "%s must %s", key, want)
		}
		addresses[service] = parsed
	}
	read(ViaSMS, address.ParseStrictPhone, `start with + and its country code, such as "+15555550100"`)
	read(ViaEmail, address.ParseEmail, `be one address, such as "lead@shop.example"`)
	read(ViaSlack, func(text string) (string, bool) {
		id := strings.TrimSpace(text)
		return id, slackUser().MatchString(id)
	}, `be a member id, such as "U012AB3CD", from "Copy member ID" in their profile; a name or an address can change hands`)
	read(ViaNtfy, func(text string) (string, bool) {
		topic := strings.TrimSpace(text)
		return topic, ntfyTopic().MatchString(topic)
	}, "be a topic's name alone, of up to 64 letters, digits, - and _; the server goes in broker.toml")
	return addresses
}

// notify returns where an approver is told of requests. By default that is every address but the phone, since texts cost money.
func notify(t *tomlfile.Table, addresses map[Service]string) map[Service]string {
	chosen := lower(t.Strings("notify"))
	if !t.Has("notify") {
		all := maps.Clone(addresses)
		delete(all, ViaSMS)
		return all
	}
	listed := map[Service]string{}
	for _, name := range chosen {
		service := Service(name)
		switch key := addressKeys[service]; {
		case key == "":
			t.Errorf("notify", `notify takes "slack", "ntfy", "sms" and "email", not %.40q`, name)
		case addresses[service] == "":
			t.Errorf("notify", "notify lists %q, so this approver needs %s", name, key)
		default:
			listed[service] = addresses[service]
		}
	}
	return listed
}

// methods reads the methods of approval, or returns nil if there are none.
func methods(t *tomlfile.Table) (all []Method) {
	for _, name := range lower(t.Strings("methods")) {
		if !isMethod(name) {
			t.Errorf("methods", `methods takes "passkey", "code", "slack" and "terminal", not %.40q`, name)
		} else if !slices.Contains(all, Method(name)) {
			all = append(all, Method(name))
		}
	}
	if t.Has("methods") && len(t.Strings("methods")) == 0 {
		t.Errorf("methods", `methods is empty; list one, such as "passkey"`)
	}
	return all
}

// sharedMethods is methods for a grant whose action has a key of that name too. It takes only the values that are ours.
//
// A misspelt one would pass for an HTTP method and narrow nothing. That matters only
// where an approver has a choice of methods, so only there is a doubtful word an error.
func (p parser) sharedMethods(t *tomlfile.Table) (all []Method) {
	strict := slices.ContainsFunc(t.Strings("approvers"), func(name string) bool {
		a := p.Approvers[name]
		return a != nil && !slices.Equal(a.Methods(), []Method{Code})
	})
	for _, word := range t.Strings("methods") {
		name := strings.ToLower(strings.TrimSpace(word))
		switch {
		case isMethod(name):
			all = append(all, Method(name))
		// guard "policy: a misspelt method is refused"
		case strict && word != strings.ToUpper(word) && !slices.Contains(usualHTTPMethods, name):
			t.Errorf("methods", `%.40q is not "passkey", "code", "slack" or "terminal"; if it is an HTTP method, write it in capitals`, word)
		}
	}
	return all
}

var usualHTTPMethods = []string{"get", "head", "post", "put", "patch", "delete", "options", "fetch", "push", "connect"}

func isMethod(name string) bool {
	return slices.Contains(Methods(), Method(strings.ToLower(strings.TrimSpace(name))))
}

func hours(t *tomlfile.Table) (h Hours) {
	for _, text := range t.Strings("hours") {
		s, err := parseShift(text)
		if err != nil {
			t.Errorf("hours", "hours: %v", err)
		}
		h.add(s)
	}
	name := t.String("timezone")
	zone, err := time.LoadLocation(name)
	switch {
	case t.Has("hours") && h.week == "":
		t.Errorf("hours", "hours is empty; remove it for all hours, or use 'countersign-approve away' for none")
	case h.week != "" && name == "":
		t.Errorf("hours", `hours needs a timezone beside it, such as timezone = "Europe/Berlin"`)
	case err != nil || name == "Local":
		t.Errorf("timezone", `%.70q is no time zone; use a name such as "Europe/Berlin" or "UTC"`, name)
	}
	h.zone = zone
	return h
}

// findPeople sets each approver's Person. Whoever has one approver's phone, Slack user or terminal could vote as all who share it.
func (p parser) findPeople() {
	parent := map[string]string{} // a union-find over names, and all that proves one
	root := func(key string) string {
		for parent[key] != "" {
			key = parent[key]
		}
		return key
	}
	terminals := map[string]bool{}
	for _, a := range p.Approvers {
		if a.Uses(Terminal) {
			terminals[a.accountKey()] = true
		}
	}
	for _, a := range p.Approvers {
		proofs := []string{a.Phone}
		if a.Slack != "" {
			proofs = append(proofs, "slack "+a.Slack)
		}
		if terminals[a.accountKey()] {
			proofs = append(proofs, a.accountKey())
		}
		for _, proof := range proofs {
			// The lesser becomes the root. So a person with a phone is known by it, as a stored vote expects.
			one, other := root("name "+a.Name), root(proof)
			if proof != "" && one != other {
				parent[max(one, other)] = min(one, other)
			}
		}
	}
	for _, a := range p.Approvers {
		a.Person = root("name " + a.Name)
	}
}

// accountKey is equal for approvers with one account. It sorts after every name, since uids differ between hosts.
func (a *Approver) accountKey() string {
	if a.UID != NoAccount {
		return "uid " + strconv.FormatUint(uint64(a.UID), 10)
	}
	return "user " + cmp.Or(a.Account, "of "+a.Name)
}
