package policy

import (
	"strings"
	"testing"
	"time"
)

func parseLead(keys string) (*Approver, error) {
	p, err := Parse("policy.toml", "version = 1\n[approver.lead]\n"+keys, func(string) (uint32, error) { return 1, nil })
	if err != nil {
		return nil, err
	}
	return p.Approvers["lead"], nil
}

func TestHoursAreReadAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct{ hours, inside, outside string }{
		{`"Mon-Fri 09:00-17:30"`, "2030-01-04T16:29:00Z", "2030-01-04T16:30:00Z"},
		{`"monday to friday 9:00 – 17:30"`, "2030-07-01T07:00:00Z", "2030-01-07T07:00:00Z"}, // summer time
		{`"Fri 22:00-06:00"`, "2030-01-05T04:00:00Z", "2030-01-04T04:00:00Z"},
		{`["Sat, Sun", "Wed 12:00-13:00"]`, "2030-01-02T11:30:00Z", "2030-01-07T12:00:00Z"},
		{`"Fri-Mon"`, "2030-01-06T12:00:00Z", "2030-01-08T12:00:00Z"},
	} {
		a, err := parseLead("methods = 'passkey'\ntimezone = 'Europe/Berlin'\nhours = " + c.hours)
		if err != nil {
			t.Fatal(err)
		}
		inside, _ := time.Parse(time.RFC3339, c.inside)
		outside, _ := time.Parse(time.RFC3339, c.outside)
		if !a.Hours.Include(inside) || a.Hours.Include(outside) {
			t.Errorf("%s: %s is %v, and %s %v", c.hours, c.inside, a.Hours.Include(inside), c.outside, a.Hours.Include(outside))
		}
	}
}

func TestAnApproversMistakesAreNamed(t *testing.T) {
	const passkey = "methods = ['Passkey']\n"
	for keys, want := range map[string]string{
		passkey + "hours = '9-5'\ntimezone = 'UTC'":            "24-hour clock",
		passkey + "hours = '9:00am-5:00pm'\ntimezone = 'UTC'":  "24-hour clock",
		passkey + "hours = '09:00-17:00'":                      "needs a timezone",
		passkey + "hours = '09:00-17:00'\ntimezone = 'Berlin'": "no time zone",
		passkey + "slack = '@lead'":                            "member id",
		passkey + "ntfy = 'https://ntfy.example/lead'":         "topic's name alone",
		passkey + "notify = ['sms']":                           "needs phone",
		"methods = ['sms']":                                    "methods takes",
		"methods = []":                                         "methods is empty",
		"methods = ['slack']":                                  "slack",
		"methods = ['terminal']":                               "account",
	} {
		if _, err := parseLead(keys); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", keys, want, err)
		}
	}
}

func TestApproversWhoShareAProofAreOnePerson(t *testing.T) {
	for keys, people := range map[string]int{
		"methods = 'passkey'":                  2,
		"methods = 'slack'\nslack = 'U0SAME'":  1,
		"methods = 'terminal'\naccount = 1000": 1,
	} {
		p, err := Parse("policy.toml", "version = 1\n[approver.a]\n"+keys+"\n[approver.b]\n"+keys, func(string) (uint32, error) { return 1, nil })
		if err != nil {
			t.Fatal(err)
		}
		if got := p.People([]string{"a", "b"}, nil); got != people {
			t.Errorf("%q: %d people", keys, got)
		}
	}
}
