package display

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// ParseSpan reads a positive length of time such as 90s, 1h or 30d.
func ParseSpan(text string) (time.Duration, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	d, err := time.ParseDuration(text)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		d = time.Duration(days) * day
	}
	if err != nil || d <= 0 {
		return 0, errors.New(`a length of time needs its unit, such as "30m", "1h" or "7d"`)
	}
	return d, nil
}

// FormatSpan returns 1h for 1h0m0s, and 7d for 168h0m0s.
func FormatSpan(d time.Duration) string {
	if d > 0 && d%day == 0 {
		return strconv.Itoa(int(d/day)) + "d"
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
