package display

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

var byteUnits = map[string]int64{
	"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
}

// ParseBytes reads a size, such as 64KiB or 10MB.
func ParseBytes(text string) (int64, error) {
	unit := strings.TrimLeft(text, "0123456789")
	n, err := strconv.ParseUint(strings.TrimSuffix(text, unit), 10, 63)
	scale := byteUnits[strings.ToLower(strings.TrimSpace(unit))]
	if err != nil || scale == 0 || int64(n) > math.MaxInt64/scale {
		return 0, errors.New("it is not a size")
	}
	return int64(n) * scale, nil
}
