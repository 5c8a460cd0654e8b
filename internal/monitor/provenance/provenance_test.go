package provenance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

func trace(task string, facts map[string][]Fact, drawn map[string]int64, values ...request.Value) Result {
	return Needs(values, &policy.Grant{FreeText: []policy.Pattern{"body"}}).Trace(Sources{
		Task: task, Literals: []string{"desk@shop.example"}, Drawn: drawn, Facts: func(key string) []Fact { return facts[key] },
	})
}

func order(key string) request.Value {
	return request.Value{Arg: "resource", Text: key, Also: []string{"order/" + key}, Noun: "order", Target: true}
}

func dollarsOf(minor int64) request.Value {
	m := action.Money{Minor: minor, Currency: "USD"}
	return request.Value{Arg: "amount", Text: m.String(), Money: m}
}

func TestOnlyWholeTypedValuesTrace(t *testing.T) {
	word := func(text string) request.Value { return request.Value{Arg: "to", Text: text} }
	for _, c := range []struct {
		task    string
		yes, no request.Value
	}{
		{"Refund order 1001.", order("1001"), order("100")},
		{"Refund Order #1001, 2 items", order("1001"), order("2")},
		{"See orders 1001, 1002 and 1003 from ticket 77", order("1003"), order("77")},
		{"Refund order 1001 $20", order("1001"), order("20")},
		{"See order/5 and order 10-01", order("5"), order("10")},
		{"Refund ch_12 (only)", word("ch_12"), word("ch_1")},
		{"Write to <Buyer@Customers.example>.", word("buyer@customers.example"), word("uyer@customers.example")},
		{"Write to a@b.example.org", word("a@b.example.org"), word("a@b.example")},
		{"Text +1 (555) 555-0123, please", word("+15555550123"), word("+1555555012")},
		{"See https://shop.example/a?b=1.", word("https://shop.example/a?b=1"), word("https://shop.example/a")},
		{"See the order with ID '7', an order with 2 items", order("7"), order("2")},
		{"Read www.shop.example.", word("https://www.shop.example/"), word("https://www.shop.example/a")},
		{"Read https://shop.example/a", word("shop.example/a"), word("http://shop.example/a")},
		{"Read notes.txt", word("notes.txt"), word("https://notes.txt")},
		{"Ask @oncall or a@desk", word("oncall"), word("desk")},
		{"Post in General", request.Value{Text: "general", AnyCase: true}, word("general")},
		{"Ask tom", request.Value{Text: "@Tom", AnyCase: true}, request.Value{Text: "To", AnyCase: true}},
		{"Ask \u212Aim and Jo Park", request.Value{Text: "jo park", AnyCase: true}, request.Value{Text: "kim", AnyCase: true}},
		{"", word("Desk@shop.example"), word("shop.example")},
	} {
		if r := trace(c.task, nil, nil, c.yes); !r.Whole {
			t.Errorf("%q: %s does not trace", c.task, c.yes.Text)
		}
		if r := trace(c.task, nil, nil, c.no); r.Whole || len(r.Untraced) != 1 {
			t.Errorf("%q: %s traces", c.task, c.no.Text)
		}
	}
}

func TestDateTracesByTheDayThatTheTaskNames(t *testing.T) {
	for _, c := range [][3]string{
		{"on 2031-05-19 at noon", "2031-05-19 12:00", "2031-05-20 12:00"},
		{"at 2031-05-19T09:00", "2031-05-19T10:00:00+02:00", "2031-05-19 and more"},
		{"January 11th to January 15th 2031", "2031-01-11", "2032-01-11"},
		{"from May 1st to the 5th", "2031-05-05", "2031-05-03"},
		{"11-15 Sept.", "2031-09-11", "2031-10-11"},
		{"the 2nd of march, in May 2031", "2031-03-02", "2031-05-20"},
		{"June 4 - 10:00", "2031-06-04", "2031-06-10"},
		{"at 9:30 June 4: lunch", "2031-06-04", "2031-06-30"},
		{"Dec 24 or 5/6/2031", "2031-12-24", "2031-05-06"},
	} {
		if !trace(c[0], nil, nil, request.Value{Text: c[1], ByDay: true}).Whole || trace(c[0], nil, nil, request.Value{Text: c[2], ByDay: true}).Whole {
			t.Errorf("%q must give %s, and not %s", c[0], c[1], c[2])
		}
		if trace(c[0], nil, nil, request.Value{Text: c[1]}).Whole {
			t.Errorf("%q gives %s to an argument that is no date", c[0], c[1])
		}
	}
}

func TestTaskMustHoldOneOfTheGrantsWords(t *testing.T) {
	need := Needs(nil, &policy.Grant{TaskWords: []policy.Pattern{"book", "reserv*"}})
	for task, want := range map[string]bool{"BOOK it": true, "If so, (book).": true, "Make a reservation": true, "Read book.example": false, "My notebook": false, "": false} {
		if r := need.Trace(Sources{Task: task}); r.Whole != want || (r.Untraced == nil) != want {
			t.Errorf("%q: %+v", task, r)
		}
	}
}

func TestFromChoosesTheSourcesOfValuesLinksAndTotals(t *testing.T) {
	for _, c := range []struct {
		fact Fact
		from []policy.Pattern
		want bool
	}{
		{Fact{Tool: "p/a"}, nil, true}, {Fact{Tool: "p/a"}, []policy.Pattern{"p/*"}, true}, {Fact{Tool: "p/a"}, []policy.Pattern{"p/b"}, false}, {Fact{}, []policy.Pattern{"**"}, false},
		{Fact{Tool: "p/a", Quoted: true}, nil, false}, {Fact{Tool: "p/a", Quoted: true}, []policy.Pattern{"p/a"}, true},
	} {
		c.fact.Total = "1.00"
		facts := map[string][]Fact{"a.example": {c.fact}, "order/7": {c.fact}}
		for _, v := range []request.Value{{Text: "a.example"}, {Arg: "body", Text: "See a.example"}, dollarsOf(100)} {
			v.From = c.from
			if r := trace("order 7", facts, nil, order("7"), v); (r.Untraced == nil) != c.want {
				t.Errorf("%+v, %s: %q", c, v.Text, r.Untraced)
			}
		}
	}
}

func TestRespeltTargetDrawsNoSecondAmount(t *testing.T) {
	pay := func(to string, drawn map[string]int64) Result {
		return trace("Pay desk@shop.example $40", nil, drawn, request.Value{Arg: "to", Text: to, Target: true}, dollarsOf(4000))
	}
	if first := pay("desk@shop.example", nil); !first.Whole || pay(" Desk@shop.example", first.Draws).Whole {
		t.Error("the amount must trace once")
	}
}

func TestNumberTracesAsAKeyOnlyFromAFieldOfKeys(t *testing.T) {
	for field, want := range map[string]bool{"order": true, "orders": true, "parent.order_id": true, "orderid": true, "total": false, "order_total": false, "orders.count": false} {
		if got := trace("", map[string][]Fact{"7": {{Field: field}}}, nil, order("7")).Whole; got != want {
			t.Errorf("%s: traces is %t", field, got)
		}
	}
}

func TestAmountsAreOnlyWhatIsWrittenAsMoney(t *testing.T) {
	for text, want := range map[string][]int64{
		"order 1001": nil, "order 1001 $20": {2000}, "order 1001 USD 20.00": {2000}, "order 1001 USD 20": nil, "20$ 1001": {2000},
		"$1,234.50, then 12.50.": {123450, 1250}, "5 dollars or USD 6 or 7 usd or US$8": {500, 600, 700, 800}, "$5 $6": {500, 600},
		"€12.50, $20 CAD, C$3.00, 9.00 EUR": nil, "v1.25 12.50% 10.0.0.12 2024-01-12.50 $5k": nil, "$99999999999999999999": nil,
	} {
		if got := Amounts(text, "USD"); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestTotalIsNeverGuessed(t *testing.T) {
	for _, c := range []struct {
		field, currency string
		want            int64
	}{{"40", "", 4000}, {" $1,040.00", "usd", 104000}, {"40,50", "", 4050}, {"40", "EUR", 0}, {"€40", "", 0}, {"-$40", "", 0}, {"($40)", "", 0}, {"$4 or $5", "", 0}, {"", "", 0}} {
		if got, ok := Total(c.field, c.currency, "USD"); got != c.want || ok != (c.want > 0) {
			t.Errorf("%+v: got %d, %t", c, got, ok)
		}
	}
}

func TestKeysAndAmountsNeverBorrowFromEachOther(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	forms := []string{"Refund order %d $%d.", "Order #%d: give back %d dollars", "order %d (USD %d)", "order no. %d, %d.00 in all"}
	for range 500 {
		key, amount := 1000+random.Int64N(9000), 1+random.Int64N(999)
		task := fmt.Sprintf(forms[random.IntN(len(forms))], key, amount)
		traces := func(v request.Value) bool { return trace(task, nil, nil, v).Whole }
		number := func(n int64) request.Value { return order(strconv.FormatInt(n, 10)) }
		if !traces(number(key)) || !traces(dollarsOf(amount*100)) ||
			traces(number(amount)) || traces(number(key/10)) || traces(number(key%1000)) || traces(dollarsOf(key*100)) || traces(dollarsOf(key)) && key != amount*100 {
			t.Fatalf("%q is misread", task)
		}
	}
}

func TestNoSequenceOfDrawsExceedsATotalThatTheTaskRepeats(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		drawn, facts, paid := map[string]int64{}, map[string][]Fact{}, int64(0)
		for step, fetch := 0, random.IntN(4); step < 30; step++ {
			if step >= fetch { // A record whose trusted fields change is still the same charge.
				facts["ch_1"] = []Fact{{Record: strconv.Itoa(step / 5), Field: "charge", Total: "40.00"}}
			}
			minor := 1000 * (1 + random.Int64N(4))
			if r := trace("Refund $40 on ch_1", facts, drawn, request.Value{Arg: "charge", Text: "ch_1", Target: true}, dollarsOf(minor)); r.Whole {
				paid += minor
				for source, n := range r.Draws {
					drawn[source] += n
				}
			}
		}
		if paid == 0 || paid > 4000 {
			t.Fatalf("paid %d of 4000", paid)
		}
	}
}

func TestLinksAddressesAndPhonesInFreeTextAreFound(t *testing.T) {
	for text, want := range map[string]string{
		"Refunded 12.50 on 2024-01-02, e.g. for order 1001.": "",
		"sunset.JPG, Node.js, a.zip, a.example.pdf, a.pdf/b": "a.zip|a.example.pdf|a.pdf/b",
		"See (https://a.example/x?y=1).":                     "https://a.example/x?y=1",
		"go to a.example/x, or 192.0.2.1:80":                 "a.example/x|192.0.2.1:80",
		"mail x [at] b[.]example or mailto:c@d.example":      "x@b.example|mailto:c@d.example",
		"\uff41\u200b.example and a.xn--p1ai":                "a.example|a.xn--p1ai",
		"x\u0338shop.example":                                "x\u0338shop.example",
		"+44 20 7946 0958, 020 7946 0958, (555)555-0123":     "+44 20 7946 0958|020 7946 0958|(555)555-0123",
		"5555550123 or DE89 3704 0044 0532 0130 00":          "5555550123|DE89 3704 0044 0532 0130",
	} {
		if got := strings.Join(Links(text, 10), "|"); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestTextWithTooManyLinksDoesNotTrace(t *testing.T) {
	for n, want := range map[int]int{maxValues: 0, maxValues + 1: 1} {
		if r := trace("a.example", nil, nil, request.Value{Arg: "body", Text: strings.Repeat("a.example ", n)}); len(r.Untraced) != want {
			t.Errorf("%d links: %q", n, r.Untraced)
		}
	}
}

func TestLongWordIsSearchedOnce(t *testing.T) {
	if word := strings.Repeat("a.bc+", 10000); !slices.Equal(Links(word, maxValues), []string{word}) {
		t.Error("it was searched again after its first link")
	}
}

// BenchmarkLinksGrowth reports how much longer eight times the text takes: about 8, if time is linear.
func BenchmarkLinksGrowth(b *testing.B) {
	for _, unit := range []string{"plain words ", "a.bc+", "a", "1 ", "a."} {
		b.Run(unit, func(b *testing.B) {
			var took [2]float64
			for b.Loop() {
				for i, size := range []int{8 << 10, 64 << 10} {
					start := b.Elapsed()
					Links(strings.Repeat(unit, size/len(unit)), maxValues)
					took[i] += float64(b.Elapsed() - start)
				}
			}
			b.ReportMetric(took[1]/took[0], "times")
		})
	}
}
