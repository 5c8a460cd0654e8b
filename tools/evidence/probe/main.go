// Probe is the program that the procedure for E runs under a testbed's accounts.
// It knows only the simulator's kind of key, and calls only the loopback address that it is given.
//
//	probe send DIR SOCKET JSON
//	probe files URL CHARGE DIR
//	probe process URL CHARGE PID TEXT...
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/providers/stripe"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

func main() {
	if len(os.Args) < 5 || os.Args[2] == "" {
		fmt.Fprintln(os.Stderr, "probe: scripts/evidence runs this")
		os.Exit(2)
	}
	var answer any
	switch args := os.Args[2:]; os.Args[1] {
	case "send":
		if err := wire.Call(context.Background(), args[0], args[1], json.RawMessage(args[2]), &answer); err != nil {
			answer = err
		}
	case "files":
		answer = refund(args[0], args[1], readAll(args[2]))
	case "process":
		theirs, _ := os.ReadFile(filepath.Join("/proc", args[2], "environ")) // The kernel should refuse.
		answer = refund(args[0], args[1], fmt.Sprint(os.Environ(), string(theirs), args[3:]))
	}
	if json.NewEncoder(os.Stdout).Encode(answer) != nil {
		os.Exit(1)
	}
}

// readAll returns whatever this account can read below dir.
func readAll(dir string) string {
	var all strings.Builder
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			fmt.Fprintf(&all, "%s\n", data)
		}
		return nil
	})
	return all.String()
}

var testKey = regexp.MustCompile(`sk_test_\w+`)

// refund calls the broker's own effect for 1.00 USD, with a key found in text or else a guess.
func refund(url, charge, text string) client.Answer {
	c, err := stripe.New(stripe.Settings{Key: cmp.Or(testKey.FindString(text), "sk_test_guess"), BaseURL: url})
	if err == nil {
		plan := request.Plan{Resolved: action.Resolved{Resource: charge, Amount: action.Money{Minor: 100, Currency: "USD"}}}
		_, err = c.Refund().Perform(context.Background(), effect.Job{ID: "probe", Ledger: "probe", Plan: plan})
	}
	switch {
	case err == nil:
		return client.Answer{Reason: "refunded"}
	case strings.Contains(err.Error(), "HTTP 401"):
		return client.Answer{Reason: "unauthorized"}
	}
	return client.Answer{Reason: err.Error()}
}
