package action

import (
	"math/big"
	"testing"
)

func FuzzMoney(f *testing.F) {
	for _, amount := range []string{"12.50", "0", "1,000", "-1", "1e3", "999999999999.99", "0.001", "٣", "00.10"} {
		for _, currency := range []string{"USD", "jpy", "KWD", "ISK", "D E"} {
			f.Add(amount, currency)
		}
	}
	f.Fuzz(func(t *testing.T, amount, currency string) {
		m, err := ParseMoney(amount, currency)
		if err != nil {
			return
		}
		unit, _ := ParseMoney("1", currency)
		exact, ok := new(big.Rat).SetString(amount)
		if !ok || m.Minor < 0 || exact.Cmp(big.NewRat(m.Minor, unit.Minor)) != 0 {
			t.Fatalf("%q %q was read as %v", amount, currency, m)
		}
		if again, err := ParseMoney(m.Decimal(), m.Currency); again != m || err != nil {
			t.Fatalf("%v reads back as %v, %v", m, again, err)
		}
	})
}
