package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"countersign/internal/cli"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
)

// maxTyped bounds a line that holds a code or a yes.
const maxTyped = 256

func approveCommand(b broker) *cobra.Command {
	var by, id string
	cmd := &cobra.Command{
		Use:   "countersign-approve [CODE] --approved-by NAME [--id ID]",
		Short: "Approve an agent's request with the code from your phone",
		Long: `Approve an agent's request with the code from your phone.

On a terminal it shows the exact effect and asks first. Leave CODE out and it
asks for that too, which keeps it out of ps and your history. Without a terminal
it needs --id, and reads CODE from standard input if it is not given.
COUNTERSIGN_DIR names the broker's public directory (default /run/countersign).

Once a code is accepted, the exit code is the request's: 0 done, 3 killed,
4 denied, 5 pending or running, 6 failed, 7 unknown. A wrong code exits 4.`,
		Example: `  countersign-approve --approved-by oncall
  countersign-approve 123456 --approved-by oncall --id ID --json
  countersign-approve watch --approved-by oncall`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 && !strings.ContainsFunc(args[0], unicode.IsDigit) {
				return fmt.Errorf("%.20q is neither a command nor a code", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			m := operator.Message{Op: "approve", ID: id, By: by}
			if len(args) > 0 {
				m.Code, err = parseCode(strings.Join(args, ""))
				if err != nil {
					return err
				}
			}
			switch tty := terminal(cmd.InOrStdin()); {
			case tty != nil:
				err = confirm(cmd, b, tty, &m)
			case id == "":
				err = cli.Usagef("without a terminal to show the request on, name it with --id; 'countersign-approve list' shows the ids")
			case m.Code == "":
				m.Code, err = parseCode(readLine(cmd.InOrStdin()))
			}
			if err != nil {
				return err
			}
			return answer(cmd, b, m)
		},
	}
	requiredFlag(cmd, &by, "approved-by", "your `name` as an approver in the policy")
	cmd.Flags().StringVar(&id, "id", "", "the request (default: the one whose code is out for you)")
	return cmd
}

// answer sends an operation whose reply is a request's state, and shows it.
func answer(cmd *cobra.Command, b broker, m operator.Message) error {
	a, err := call[client.Answer](cmd.Context(), b, m)
	if e, ok := errors.AsType[*wire.Error](err); ok && e.TriesLeft != nil && !strings.Contains(e.Message, " left") {
		e.Message += fmt.Sprintf(" (tries left: %d)", *e.TriesLeft)
	}
	if err != nil {
		return err
	}
	return cli.PrintAnswer(cmd, forOperator(a))
}

// forOperator replaces the advice that only the agent's account could follow.
func forOperator(a client.Answer) client.Answer {
	show := "'countersign-approve show " + a.ID + "'"
	a.Message = strings.ReplaceAll(a.Message, "'countersign-request wait ID'", show)
	if a.Status == client.Unknown {
		a.Message += " (as an operator, follow it with " + show + ", and settle it only once the provider shows how it ended)"
	}
	return a
}

// confirm shows the request, asks, and completes m with its id and a code.
func confirm(cmd *cobra.Command, b broker, tty *os.File, m *operator.Message) (err error) {
	if m.ID == "" {
		m.ID, err = findRequest(cmd.Context(), b, m.By)
		if err != nil {
			return err
		}
	}
	item, err := call[operator.Item](cmd.Context(), b, operator.Message{Op: "show", ID: m.ID})
	if err != nil {
		return err
	}
	if item.Status != string(client.Pending) {
		reason := "not_pending"
		if item.Reason == string(reasons.Killed) {
			reason = string(reasons.Killed)
		}
		return wire.Refusef(reasons.Reason(reason), "request %s is %s (%s), so there is nothing to approve", item.ID, item.Status, item.Reason)
	}
	cmd.PrintErrf("%s\n\nApprove this request? [y/N] ", preview(item, width(tty)))
	if reply := strings.ToLower(readLine(tty)); reply != "y" && reply != "yes" {
		return wire.Errorf(reasons.NotConfirmed, "nothing was approved, and the request still waits; "+
			"to end it, run 'countersign-approve deny %s --denied-by %s'", item.ID, m.By)
	}
	if m.Code == "" {
		m.Code, err = askCode(tty, cmd.ErrOrStderr())
	}
	return err
}

func findRequest(ctx context.Context, b broker, by string) (string, error) {
	q, err := queueFor(ctx, b, by)
	if err != nil {
		return "", err
	}
	if id, _ := codeOut(q, by); id != "" {
		return id, nil
	}
	if len(q.Pending) == 0 {
		return "", wire.Refusef(reasons.NoCode, "no request waits for %s", by)
	}
	return "", wire.Refusef(reasons.NoCode, "no code is out for %s; see 'countersign-approve list', and get one with 'countersign-approve send ID'", by)
}

// queueFor returns the queue, if by is one of this account's approvers.
func queueFor(ctx context.Context, b broker, by string) (operator.Queue, error) {
	q, err := call[operator.Queue](ctx, b, operator.Message{Op: "queue"})
	if err == nil && !slices.Contains(q.You, by) {
		err = wire.Refusef(reasons.NotAnApprover, "%q is not an approver tied to this account, which has %q", by, q.You)
	}
	return q, err
}

// codeOut returns the request for which an approver has been sent a code, if any, and the terms that the code approves.
func codeOut(q operator.Queue, by string) (id, terms string) {
	for _, item := range q.Pending {
		for _, a := range item.Approvers {
			if a.Name == by && a.State == "sent" {
				return item.ID, a.Terms
			}
		}
	}
	return "", ""
}

// parseCode accepts a code with separators between its digits. A malformed one is refused here,
// so that it uses none of the provider's few attempts. The error never quotes it.
func parseCode(typed string) (string, error) {
	code := strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.In(r, unicode.Pd, unicode.Cf) {
			return -1
		}
		return r
	}, typed)
	if len(code) < 4 || len(code) > 10 || strings.Trim(code, "0123456789") != "" {
		return "", cli.Usagef("a code is the 4 to 10 digits that your phone received; nothing was sent")
	}
	return code, nil
}

// readLine returns one line, or "" if there is none, which every caller refuses.
func readLine(r io.Reader) string {
	lines := bufio.NewScanner(io.LimitReader(r, maxTyped))
	lines.Scan()
	return strings.TrimSpace(lines.Text())
}

// askCode reads a code without echo. In raw mode Ctrl-C is a key, so the terminal is always restored.
func askCode(tty *os.File, out io.Writer) (string, error) {
	restore, err := rawMode(tty)
	if err != nil {
		return "", err
	}
	defer restore()
	typed, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{tty, out}, "").ReadPassword("Code from your phone (hidden): ")
	if err != nil {
		return "", wire.Errorf(reasons.NotConfirmed, "no code was typed, so nothing was approved")
	}
	return parseCode(typed)
}

func rawMode(tty *os.File) (restore func(), err error) {
	fd := int(tty.Fd())
	before, err := term.MakeRaw(fd)
	return func() { _ = term.Restore(fd, before) }, err
}

// terminal returns the stream as a file if it is a terminal, and otherwise nil.
func terminal(stream any) *os.File {
	if f, ok := stream.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return f
	}
	return nil
}

// width returns a terminal's columns, or 0 if it is nil or does not say.
func width(tty *os.File) int {
	if tty == nil {
		return 0
	}
	columns, _, _ := term.GetSize(int(tty.Fd()))
	return max(columns, 0)
}
