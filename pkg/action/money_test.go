package action

import (
	"flag"
	"math"
	"math/big"
	"os"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// TestMain seeds the properties; -rapid.seed on the command line still overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

var currencies = strings.Fields(zeroDecimal + " " + twoDecimal + " " + threeDecimal)

func TestAmountsAreExactInEveryCurrencyClass(t *testing.T) {
	for _, r := range []struct {
		amount, currency string
		minor            int64
		shown            string
	}{
		{"12.50", "USD", 1250, "12.50 USD"},
		{"12.5", "usd", 1250, "12.50 USD"},
		{"012", "Usd", 1200, "12.00 USD"},
		{"0.07", "EUR", 7, "0.07 EUR"},
		{"19.99", "GBP", 1999, "19.99 GBP"},
		{"0", "USD", 0, "0.00 USD"},
		{"9999999999.99", "USD", 999999999999, "9999999999.99 USD"},
		{"500", "JPY", 500, "500 JPY"},
		{"1.25", "KWD", 1250, "1.250 KWD"},
		{"0.010", "BHD", 10, "0.010 BHD"},
		{"7", "ISK", 700, "7.00 ISK"},
		{"7.00", "ISK", 700, "7.00 ISK"},
		{"10.45", "HUF", 1045, "10.45 HUF"},
	} {
		if m, err := ParseMoney(r.amount, r.currency); err != nil || m.Minor != r.minor || m.String() != r.shown {
			t.Errorf("%v: got %d (%s), %v", r, m.Minor, m, err)
		}
	}
}

func TestBadAmountsAreRefusedWithTheirCause(t *testing.T) {
	for _, r := range []struct {
		cause, currency string
		amounts         []string
	}{
		{"negative", "USD", []string{"-1", "-0", "-0.50"}},
		{"comma", "USD", []string{"1,000", "12,50", "1,000.00"}},
		{"plain decimal", "USD", []string{
			"", ".", ".5", "5.", "1.2.3", "+1", " 1", "1 ", "1\n", "1 000", "1_000", "1'000", "$1", "1USD",
			"1e3", "0x10", "1/2", "1a1", "NaN", "Inf", "１２", "١٢", "−1", "\ufeff1", "1\x00",
		}},
		{"more decimals", "USD", []string{"0.001", "1.000"}},
		{"more decimals", "JPY", []string{"1.5", "1.000"}},
		{"more decimals", "KWD", []string{"1.251", "1.2500"}},
		{"more decimals", "ISK", []string{"7.50", "7.01"}},
		{"too large", "USD", []string{"10000000000", "92233720368547758.08", strings.Repeat("9", 1000)}},
		{"too large", "JPY", []string{"1000000000000"}},
	} {
		for _, amount := range r.amounts {
			m, err := ParseMoney(amount, r.currency)
			if err == nil || !strings.Contains(err.Error(), r.cause) || len(err.Error()) > 200 || m != (Money{}) {
				t.Errorf("%.20q %s: got %v, %v; want %q", amount, r.currency, m, err, r.cause)
			}
		}
	}
}

func TestOnlyListedCurrenciesAreAccepted(t *testing.T) {
	seen := map[string]bool{}
	for _, code := range currencies {
		if got, err := ParseCurrency(strings.ToLower(code)); err != nil || got != code || seen[code] {
			t.Errorf("%s: got %q, %v; listed before: %t", code, got, err, seen[code])
		}
		seen[code] = true
	}
	for _, code := range []string{"", "US", "USDD", " USD", "SD ", "D U", "$", "€", "XXX", "UGX", "ugx", "uſd", "uſ"} {
		if got, err := ParseCurrency(code); err == nil {
			t.Errorf("%q was read as %s", code, got)
		}
	}
}

// A provider's reply can hold any integer, and a mismatch must still be shown.
func TestEveryIntegerCanBeShown(t *testing.T) {
	for minor, want := range map[int64]string{-5: "-0.05", math.MaxInt64: "92233720368547758.07", math.MinInt64: "-92233720368547758.08"} {
		if got := (Money{minor, "USD"}).Decimal(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestMoneySurvivesARoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		minor := rapid.Int64Range(0, 999_999_999_999).Draw(t, "minor")
		for _, currency := range currencies {
			m := Money{minor, currency}
			if currency == "ISK" {
				m.Minor -= minor % 100
			} else if strings.Contains(threeDecimal, currency) {
				m.Minor -= minor % 10
			}
			if got, err := ParseMoney(m.Decimal(), currency); err != nil || got != m {
				t.Fatalf("%s came back as %s, %v", m, got, err)
			}
		}
	})
}

func TestAnAcceptedAmountIsNeverRoundedOrGuessed(t *testing.T) {
	plain := regexp.MustCompile(`^[0-9]+(\.[0-9]+)?$`)
	texts := rapid.OneOf(rapid.StringMatching(`[0-9]{1,13}(\.[0-9]{1,4})?`), rapid.StringMatching(`[0-9.,e+ _-]{0,6}`), rapid.String())
	rapid.Check(t, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		for currency, scale := range map[string]int64{"JPY": 1, "USD": 100, "ISK": 100, "KWD": 1000} {
			m, err := ParseMoney(text, currency)
			if err != nil {
				continue
			}
			if want, ok := new(big.Rat).SetString(text); !ok || !plain.MatchString(text) || want.Cmp(big.NewRat(m.Minor, scale)) != 0 {
				t.Fatalf("%q was read as %s", text, m)
			}
		}
	})
}
