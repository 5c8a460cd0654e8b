package action

import (
	"fmt"
	"strconv"
	"strings"
)

// Money is an exact amount: an integer of minor units, as Stripe counts them.
type Money struct {
	Minor    int64  `json:"minor"`
	Currency string `json:"currency"` // upper case, such as USD
}

// maxDigits bounds minor units as Stripe does. It also keeps a day's sum far from overflow.
const maxDigits = 12

const (
	zeroDecimal  = "BIF CLP DJF GNF JPY KMF KRW MGA PYG RWF VND VUV XAF XOF XPF"
	threeDecimal = "BHD JOD KWD OMR TND"
	twoDecimal   = "AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BMD BND BOB BRL BSD BWP BYN BZD CAD CDF " +
		"CHF CNY COP CRC CVE CZK DKK DOP DZD EGP ETB EUR FJD FKP GBP GEL GHS GIP GMD GTQ GYD HKD HNL HTG HUF IDR ILS " +
		"INR ISK JMD KES KGS KHR KYD KZT LAK LBP LKR LRD LSL MAD MDL MKD MMK MNT MOP MUR MVR MWK MXN MYR MZN NAD NGN " +
		"NIO NOK NPR NZD PAB PEN PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR SEK SGD SHP SLE SOS SRD STD SZL THB TJS " +
		"TOP TRY TTD TWD TZS UAH USD UYU UZS WST XCD XCG YER ZAR ZMW"
)

// decimals returns how many decimal places a currency's minor unit has, and
// how many of them an amount may use. Stripe counts ISK in hundredths but takes
// whole units, and wants the last digit of a three-decimal amount to be 0.
func decimals(currency string) (minor, usable int) {
	switch {
	case currency == "ISK":
		return 2, 0
	case listed(zeroDecimal, currency):
		return 0, 0
	case listed(threeDecimal, currency):
		return 3, 2
	}
	return 2, 2
}

func listed(list, currency string) bool {
	return len(currency) == 3 && !strings.Contains(currency, " ") && strings.Contains(list, currency)
}

// ParseCurrency returns the upper-case form of a supported currency code.
func ParseCurrency(text string) (string, error) {
	code := strings.ToUpper(text)
	switch {
	case code == "UGX":
		return "", fmt.Errorf("UGX is not supported: Stripe documents two units for it, a factor of 100 apart")
	case len(text) == 3 && (listed(twoDecimal, code) || listed(zeroDecimal, code) || listed(threeDecimal, code)):
		return code, nil
	}
	return "", fmt.Errorf("%.20q is not a supported currency: use a three-letter code, such as USD", text)
}

// ParseMoney reads a plain decimal, such as 12.50. It accepts zero, and never rounds or guesses.
func ParseMoney(amount, currency string) (Money, error) {
	currency, err := ParseCurrency(currency)
	if err != nil {
		return Money{}, err
	}
	whole, fraction, point := strings.Cut(amount, ".")
	switch {
	case strings.HasPrefix(amount, "-"):
		return Money{}, fmt.Errorf("amount %.40q is negative: write a plain decimal, such as 12.50", amount)
	case strings.Contains(amount, ","):
		return Money{}, fmt.Errorf("amount %.40q has a comma, which could mean thousands or decimals: write it like 1000 or 12.50", amount)
	case !digits(whole) || point && !digits(fraction):
		return Money{}, fmt.Errorf("amount %.40q is not a plain decimal: write digits and at most one point, such as 12.50", amount)
	}
	places, usable := decimals(currency)
	if len(fraction) > places {
		return Money{}, fmt.Errorf("amount %.40q has more decimals than %s, which has %d", amount, currency, usable)
	}
	fraction += strings.Repeat("0", places-len(fraction))
	if strings.Trim(fraction[usable:], "0") != "" {
		return Money{}, fmt.Errorf("amount %.40q has more decimals than Stripe takes for %s, which is %d", amount, currency, usable)
	}
	minor := strings.TrimLeft(whole+fraction, "0")
	if len(minor) > maxDigits {
		return Money{}, fmt.Errorf("amount %.40q is too large: the most is %d digits, counting decimals", amount, maxDigits)
	}
	n, err := strconv.ParseInt("0"+minor, 10, 64)
	return Money{Minor: n, Currency: currency}, err
}

func digits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// Decimal returns the amount as ParseMoney reads it, such as 12.50.
func (m Money) Decimal() string {
	places, _ := decimals(m.Currency)
	s := fmt.Sprintf("%.*d", places+1, m.Minor) // a precision, unlike a width, does not count the sign
	if places == 0 {
		return s
	}
	return s[:len(s)-places] + "." + s[len(s)-places:]
}

// String returns the amount with its currency, such as 12.50 USD.
func (m Money) String() string { return m.Decimal() + " " + m.Currency }
