package supervisor

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"slices"
)

// maxLogLine is the most of a worker's line that is logged.
const maxLogLine = 16 << 10

// relayLog copies a worker's log to the broker's until the worker ends. Each line is logged anew
// under the worker's name, so that none can pass for the monitor's own.
func relayLog(name string, stderr io.Reader) {
	in := bufio.NewReaderSize(stderr, maxLogLine)
	for cut := false; ; {
		line, more, err := in.ReadLine()
		if err != nil {
			return
		}
		if !cut && len(line) > 0 {
			relayLine(name, line)
		}
		cut = more
	}
}

func relayLine(name string, line []byte) {
	var head struct {
		Level slog.Level
		Msg   string
	}
	var fields map[string]any
	if json.Unmarshal(line, &head) != nil || json.Unmarshal(line, &fields) != nil { // The runtime's own words, as when it crashes.
		slog.Error("a worker wrote", "worker", name, "text", string(line))
		return
	}
	attrs := []any{"worker", name}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains([]string{slog.TimeKey, slog.LevelKey, slog.MessageKey, "worker"}, key) {
			attrs = append(attrs, key, fields[key])
		}
	}
	slog.Log(context.Background(), head.Level, head.Msg, attrs...)
}
