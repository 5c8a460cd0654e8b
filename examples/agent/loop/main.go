package loop

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Main is the body of an agent's main function. The task is the one that "run exec" passes on.
func Main(choose func(task string) (Model, error)) {
	program := flag.String("request", "countersign-request", "the request `program`")
	limit := flag.Int("steps", 40, "the most requests to make")
	timeout := flag.Duration("timeout", 10*time.Minute, "the longest to work")
	asJSON := flag.Bool("json", false, "print each step as a line of JSON")
	flag.Parse()
	task := os.Getenv("COUNTERSIGN_TASK")
	if task == "" || flag.NArg() > 0 {
		exit(2, "the task comes in COUNTERSIGN_TASK; start this with: countersign-broker run exec --subject S --purpose P --task TEXT -- AGENT")
	}
	model, err := choose(task)
	if err != nil {
		exit(2, err)
	}
	show := describe
	if *asJSON {
		show = func(s Step) { _ = json.NewEncoder(os.Stdout).Encode(s) } // There is nowhere else to say it.
	}
	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	closing, err := Run(ctx, model, *program, *limit, show)
	if cancel(); err != nil {
		exit(1, err)
	}
	if closing != "" && !*asJSON {
		fmt.Println(printable(closing))
	}
}

func exit(code int, why any) {
	fmt.Fprintln(os.Stderr, "agent:", printable(fmt.Sprint(why)))
	os.Exit(code)
}

func describe(s Step) {
	line := "> request"
	for _, arg := range s.Args {
		if strings.ContainsAny(arg, " \n") {
			arg = strconv.Quote(arg)
		}
		line += " " + arg
	}
	var answer struct {
		Status, Reason string
		Result         json.RawMessage
	}
	outcome := s.Output
	if json.Unmarshal([]byte(s.Output), &answer) == nil && answer.Status != "" {
		outcome = fmt.Sprintf("%s (%s) %s", answer.Status, answer.Reason, answer.Result)
	}
	fmt.Println(printable(line + "\n  " + strings.TrimSpace(outcome)))
}

// printable keeps what a model or a record says from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
