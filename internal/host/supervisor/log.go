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
	cut := false // whether this is the rest of a line that was too long
	for {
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
	headErr := json.Unmarshal(line, &head)
	fieldsErr := json.Unmarshal(line, &fields)
	if headErr != nil || fieldsErr != nil { // Not from slog: a crash dump, for example.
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
