package main

import (
	"bufio"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestInitGoesOnWithoutAnAnswerOnlyAtItsFirstQuestion(t *testing.T) {
	const soon, late = firstAnswerWithin - time.Second, firstAnswerWithin + time.Second
	for _, c := range []struct {
		name   string
		flags  []string
		pauses []time.Duration // before a wrong answer, and before the last, which is "tools"
		want   string
	}{
		{"a script", nil, []time.Duration{late}, governOther},
		{"a person", nil, []time.Duration{soon}, governTools},
		{"a person who is slow at the second try", nil, []time.Duration{soon, time.Hour}, governTools},
		{"a script whose flags do not suit files to fill in", []string{"--currency", "USD"}, []time.Duration{late}, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			cmd := initCommand()
			if err := cmd.ParseFlags(c.flags); err != nil {
				t.Fatal(err)
			}
			typed, keyboard := io.Pipe()
			chosen := make(chan string, 1)
			go func() {
				govern, _ := (&interview{cmd: cmd, typed: bufio.NewScanner(typed)}).choose()
				chosen <- govern
			}()
			for i, pause := range c.pauses {
				time.Sleep(pause)
				answer := "fish"
				if i == len(c.pauses)-1 {
					answer = "tools"
				}
				fmt.Fprintln(keyboard, answer)
			}
			if got := <-chosen; got != c.want {
				t.Errorf("%s: got %q, want %q", c.name, got, c.want)
			}
		})
	}
}
