package policy

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // A stored policy must parse on every host, whatever zones it has installed.
)

// Hours says when an approver may be disturbed. The zero value is always.
type Hours struct {
	zone *time.Location
	week string // a byte for each minute from Sunday midnight: 1 within the hours
}

const minutesInDay = 24 * 60

// shift starts on each of its days. One that ends no later than it starts runs into the next day.
type shift struct {
	days       [7]bool
	start, end int // minutes after midnight
}

// Include reports whether a time is within the hours.
func (h Hours) Include(t time.Time) bool {
	if h.week == "" {
		return true
	}
	t = t.In(h.zone)
	return h.week[int(t.Weekday())*minutesInDay+t.Hour()*60+t.Minute()] == 1
}

// add makes a shift part of the hours.
func (h *Hours) add(s shift) {
	week := make([]byte, 7*minutesInDay)
	copy(week, h.week)
	if s.end <= s.start {
		s.end += minutesInDay
	}
	for day, starts := range s.days {
		for minute := s.start; starts && minute < s.end; minute++ {
			week[(day*minutesInDay+minute)%len(week)] = 1
		}
	}
	h.week = string(week)
}

var errShift = errors.New(`write days and times on a 24-hour clock, such as "Mon-Fri 09:00-17:30", "Sat, Sun" or "22:00-06:00"`)

// parseShift reads days, times or both.
func parseShift(text string) (s shift, err error) {
	text = strings.NewReplacer("–", "-", "—", "-", " to ", "-").Replace(strings.ToLower(text))
	days, times := text, "00:00-24:00"
	if i := strings.IndexAny(text, "0123456789"); i >= 0 {
		days, times = text[:i], text[i:]
	} else if strings.TrimSpace(text) == "" {
		return s, errShift
	}
	s.days, err = parseDays(days)
	if err != nil {
		return s, err
	}
	from, until, _ := strings.Cut(times, "-")
	start, startOK := parseMinute(from)
	end, endOK := parseMinute(until)
	if !startOK || !endOK || start == end || start == minutesInDay {
		return s, errShift
	}
	s.start, s.end = start, end
	return s, nil
}

func parseDays(text string) (days [7]bool, err error) {
	if strings.TrimSpace(text) == "" {
		text = "sun-sat"
	}
	for part := range strings.SplitSeq(text, ",") {
		from, through, isRange := strings.Cut(part, "-")
		if !isRange {
			through = from
		}
		first, firstOK := parseDay(from)
		last, lastOK := parseDay(through)
		if !firstOK || !lastOK {
			return days, fmt.Errorf("%.20q names no day; %w", strings.TrimSpace(part), errShift)
		}
		for day := first; day != last; day = (day + 1) % 7 {
			days[day] = true
		}
		days[last] = true
	}
	return days, nil
}

func parseDay(text string) (time.Weekday, bool) {
	text = strings.TrimSpace(text)
	for day := time.Sunday; day <= time.Saturday; day++ {
		if len(text) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), text) {
			return day, true
		}
	}
	return 0, false
}

func parseMinute(text string) (int, bool) {
	text = strings.TrimSpace(text)
	if text == "24:00" {
		return minutesInDay, true
	}
	t, err := time.Parse("15:04", text)
	return t.Hour()*60 + t.Minute(), err == nil
}
