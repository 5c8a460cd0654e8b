package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"countersign/internal/cli"
	"countersign/internal/cli/hidden"
	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/host/setup"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

const (
	governRefunds = "refunds"
	governTools   = "tools"
	governCoding  = "coding"
	governOther   = "other"

	whatToGovern = `What do you want to govern?
  1. refunds  an agent's Stripe refunds, approved with a passkey
  2. tools    its MCP servers, likewise
  3. coding   a coding agent on this machine
  4. other    anything else, or codes by SMS: files with lines to fill in
Choose`
)

// interview takes each answer from its flag, or else from a person at the terminal.
type interview struct {
	cmd   *cobra.Command
	typed *bufio.Scanner // nil if nobody can be asked

	hasAnswer    bool // a person has typed one
	isNewAccount bool // the agent's, which is made once all is answered
}

func newInterview(cmd *cobra.Command) *interview {
	q := &interview{cmd: cmd}
	if term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) && !inBackground() && !cli.JSON(cmd) {
		q.typed = bufio.NewScanner(os.Stdin)
	}
	return q
}

// inBackground reports whether reading the terminal would stop this process, as it does under timeout in a script.
func inBackground() bool {
	foreground, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground != unix.Getpgrp()
}

// choose asks what to govern.
func (q *interview) choose() (string, error) {
	hasDetails := slices.ContainsFunc([]string{"agent", "url", "currency", "approve-above"}, q.cmd.Flags().Changed)
	usual := governOther
	if q.typed != nil || hasDetails {
		usual = governRefunds
	}
	govern, err := q.ask("govern", whatToGovern, usual, readChoice)
	if errors.Is(err, errNobody) && !hasDetails && !q.hasAnswer {
		fmt.Println("\nNobody answered, so these are files to fill in. To be asked again, delete them.")
		return governOther, nil
	}
	if hasDetails && (govern == governOther || govern == governCoding) {
		return "", cli.Usagef("only refunds and tools take --agent and the like; leave those out")
	}
	return govern, err
}

// details asks all that a choice needs. For files to fill in, there are no answers.
func (q *interview) details(govern, configPath string) (a *setup.Answers, err error) {
	if govern == governOther {
		return nil, nil
	}
	a = &setup.Answers{}
	a.URL, err = q.ask("url", "The address of the approvers' page. A phone needs a DNS name of this host", "http://localhost:8470", readPageURL)
	if err == nil && govern == governRefunds {
		a.Currency, a.Above, err = q.money()
	}
	if err == nil {
		a.Agent, err = q.ask("agent", "The agent's own account", "support-agent", q.readAccount)
	}
	if err == nil && govern == governRefunds && q.hasAnswer && !setup.HasStripeKey(configPath) {
		a.StripeKey, err = askStripeKey()
	}
	return a, err
}

func (q *interview) money() (currency string, above int64, err error) {
	currency, err = q.ask("currency", "The refunds' currency, such as USD", "", action.ParseCurrency)
	if err != nil {
		return "", 0, err
	}
	_, err = q.ask("approve-above", "The largest refund that needs no person, in whole "+currency, "25", func(text string) (string, error) {
		n, err := strconv.ParseUint(text, 10, 24)
		if err != nil || n == 0 {
			return "", errors.New("give a whole number from 1 to 16777215, in digits alone; the policy can say more later")
		}
		above = int64(n)
		return text, nil
	})
	return currency, above, err
}

func askStripeKey() (string, error) {
	for {
		key, err := hidden.Line(os.Stdin, os.Stdout, "The Stripe key, or nothing to add it later (not shown): ")
		key = strings.TrimSpace(key)
		switch {
		case err != nil:
			return "", fmt.Errorf("%w, so nothing was written", err)
		case key == "" || strings.HasPrefix(key, "rk_") || strings.HasPrefix(key, "sk_"):
			return key, nil
		}
		fmt.Println("a restricted key starts with rk_, and a secret key with sk_")
	}
}

// ask returns an answer that read accepts. A person who types a wrong one is asked again.
func (q *interview) ask(flag, question, usual string, read func(string) (string, error)) (string, error) {
	if given := q.cmd.Flag(flag); given.Changed || q.typed == nil {
		answer, err := read(cmp.Or(strings.TrimSpace(given.Value.String()), usual))
		if err != nil {
			return "", cli.Usagef("--%s: %v", flag, err)
		}
		return answer, nil
	}
	if usual != "" {
		question += " [" + usual + "]"
	}
	for {
		line, err := q.line(question + ": ")
		if err != nil {
			return "", err
		}
		answer, err := read(cmp.Or(line, usual))
		if err == nil {
			return answer, nil
		}
		fmt.Println(err)
	}
}

// firstAnswerWithin bounds the first question. A script may have a terminal too, and must still get the files to fill in.
const firstAnswerWithin = time.Minute

var errNobody = errors.New("there was no answer, so nothing was written")

func (q *interview) line(prompt string) (string, error) {
	var late <-chan time.Time
	if !q.hasAnswer && !q.cmd.Flags().Changed("govern") {
		late = time.After(firstAnswerWithin)
	}
	fmt.Print(prompt)
	scanned := make(chan bool, 1)
	go func() { scanned <- q.typed.Scan() }()
	var answered bool
	select {
	case answered = <-scanned:
	case <-late:
	}
	if !answered {
		return "", errNobody
	}
	q.hasAnswer = true
	return strings.TrimSpace(q.typed.Text()), nil
}

func readChoice(text string) (string, error) {
	for i, choice := range []string{governRefunds, governTools, governCoding, governOther} {
		if strings.EqualFold(text, choice) || text == strconv.Itoa(i+1) {
			return choice, nil
		}
	}
	return "", errors.New("choose refunds, tools, coding or other")
}

func readPageURL(text string) (string, error) {
	switch {
	case strings.Contains(text, "://"):
	case strings.HasPrefix(text+":", "localhost:"):
		text = "http://" + text
	default:
		text = "https://" + text
	}
	u, err := config.ParseGatewayURL(text)
	return u.Origin(), err
}

// readAccount offers root to make an account that does not exist.
func (q *interview) readAccount(name string) (string, error) {
	uid, err := account.Lookup(name)
	switch {
	case name == "countersign" || name == "countersign-gateway":
		return "", fmt.Errorf("%s is Countersign's; the agent needs an account of its own", name)
	case err == nil && (uid == 0 || name == os.Getenv("SUDO_USER")):
		return "", fmt.Errorf("%s can become root, so nothing would contain it; the agent needs an account of its own", name)
	case err == nil:
		return name, nil
	case !policy.ValidName(name):
		return "", errors.New("an account's name has only letters, digits and . _ -")
	}
	missing := fmt.Errorf("there is no account %s; make it with 'sudo useradd --create-home %[1]s', or name another", name)
	if q.typed == nil || account.Self() != 0 {
		return "", missing
	}
	answer, err := q.line("There is no such account. Make it? [Y/n]: ")
	if err != nil || !slices.Contains([]string{"", "y", "yes"}, strings.ToLower(answer)) {
		return "", cmp.Or(err, missing)
	}
	q.isNewAccount = true
	return name, nil
}
