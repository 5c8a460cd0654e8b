package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

func approveCommand(b broker) *cobra.Command {
	var by, id, method string
	cmd := &cobra.Command{
		Use:   "countersign-approve [CODE] --approved-by NAME [--id ID]",
		Short: "Approve an agent's request with the code from your phone",
		Long: `Approve an agent's request with the code from your phone.

On a terminal it shows the exact effect and asks first. Leave CODE out and it
asks for that too, which keeps it out of ps and your history. Without a terminal
it needs --id, and reads CODE from standard input if it is not given.

Where the policy gives you the method "terminal", your account alone approves,
with no code. That is weaker, since it takes no second factor.
COUNTERSIGN_DIR names the broker's public directory (default /run/countersign).

Once an approval is accepted, the exit code is the request's: 0 done, 3 killed,
4 denied, 5 pending or running, 6 failed, 7 unknown. A wrong code exits 4.`,
		Example: `  countersign-approve --approved-by oncall
  countersign-approve 123456 --approved-by oncall --id ID --json
  countersign-approve --method terminal --approved-by oncall --id ID
  countersign-approve watch --approved-by oncall`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 && !strings.ContainsFunc(args[0], unicode.IsDigit) {
				return fmt.Errorf("%.20q is neither a command nor a code", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			m := operator.Message{Op: "approve", ID: id, By: by}
			chosen := policy.Method(strings.ToLower(method))
			switch {
			case chosen != "" && chosen != policy.Code && chosen != policy.Terminal:
				return cli.Usagef("--method is code or terminal; a passkey approves on the page")
			case chosen == policy.Terminal && len(args) > 0:
				return cli.Usagef("--method terminal takes no code")
			case len(args) > 0:
				chosen = policy.Code
				m.Code, err = parseCode(strings.Join(args, ""))
			}
			if err != nil {
				return err
			}
			if tty := terminal(cmd.InOrStdin()); tty != nil {
				err = confirm(cmd, b, tty, chosen, &m)
			} else {
				err = completeUnattended(cmd, b, chosen, &m)
			}
			if err != nil {
				return err
			}
			return answer(cmd, b, m)
		},
	}
	requiredFlag(cmd, &by, "approved-by", "your `name` as an approver in the policy")
	cmd.Flags().StringVar(&id, "id", "", "the request (default: the next that you can approve here)")
	cmd.Flags().StringVar(&method, "method", "", "code or terminal (default: code, unless the policy gives you only terminal)")
	return cmd
}

// completeUnattended completes m where there is no terminal to ask on.
func completeUnattended(cmd *cobra.Command, b broker, chosen policy.Method, m *operator.Message) (err error) {
	if m.ID == "" {
		return cli.Usagef("without a terminal to show the request on, name it with --id; 'countersign-approve list' shows the ids")
	}
	if chosen == "" {
		item, _ := call[operator.Item](cmd.Context(), b, operator.Message{Op: "show", ID: m.ID}) // The approval itself reports any fault.
		chosen = methodFor(item, m.By)
	}
	switch {
	case chosen == policy.Terminal:
		m.Method = policy.Terminal
	case chosen != policy.Code:
		return elsewhere(m.ID, chosen)
	case m.Code == "":
		m.Code, err = parseCode(readLine(cmd.InOrStdin()))
	}
	return err
}

// methodsOf returns those by which an approver may approve a request.
func methodsOf(item operator.Item, by string) []policy.Method {
	for _, a := range item.Approvers {
		if a.Name == by && a.State != "approved" {
			return a.Methods
		}
	}
	return nil
}

// methodFor returns how an approver would approve a request. It prefers what works here, and then a code.
func methodFor(item operator.Item, by string) policy.Method {
	methods := methodsOf(item, by)
	switch {
	case len(methods) == 0 || slices.Contains(methods, policy.Code):
		return policy.Code
	case slices.Contains(methods, policy.Terminal):
		return policy.Terminal
	}
	return methods[0]
}

func elsewhere(id string, method policy.Method) error {
	place := "on the page, with your passkey"
	if method == policy.Slack {
		place = "in Slack"
	}
	return wire.Refusef(reasons.MethodNotAllowed, "the policy does not let you approve request %s from a terminal; approve it %s", id, place)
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

// confirm shows the request, asks, and completes m with its id and its proof.
func confirm(cmd *cobra.Command, b broker, tty *os.File, chosen policy.Method, m *operator.Message) (err error) {
	if m.ID == "" {
		m.ID, err = findRequest(cmd.Context(), b, m.By, chosen)
		if err != nil {
			return err
		}
	}
	item, err := call[operator.Item](cmd.Context(), b, operator.Message{Op: "show", ID: m.ID})
	if err != nil {
		return err
	}
	if item.Status != string(client.Pending) {
		reason := reasons.NotPending
		if item.Reason == string(reasons.Killed) {
			reason = reasons.Killed
		}
		return wire.Refusef(reason, "request %s is %s (%s), so there is nothing to approve", item.ID, item.Status, item.Reason)
	}
	chosen = cmp.Or(chosen, methodFor(item, m.By))
	question := "Approve this request?"
	switch chosen {
	case policy.Code:
	case policy.Terminal:
		m.Method, question = policy.Terminal, "Approve this request by "+policy.Terminal.Label()+"?"
	default:
		return elsewhere(item.ID, chosen)
	}
	cmd.PrintErrf("%s\n\n%s [y/N] ", preview(item, width(tty)), question)
	if reply := strings.ToLower(readLine(tty)); reply != "y" && reply != "yes" {
		return wire.Errorf(reasons.NotConfirmed, "nothing was approved, and the request still waits; "+
			"to end it, run 'countersign-approve deny %s --denied-by %s'", item.ID, m.By)
	}
	if chosen == policy.Code && m.Code == "" {
		m.Code, err = askCode(tty, cmd.ErrOrStderr())
	}
	return err
}

func findRequest(ctx context.Context, b broker, by string, chosen policy.Method) (string, error) {
	q, err := queueFor(ctx, b, by)
	if err != nil {
		return "", err
	}
	if id := nextRequest(q, by, chosen); id != "" {
		return id, nil
	}
	if len(q.Pending) == 0 {
		return "", wire.Refusef(reasons.NoCode, "no request waits for %s", by)
	}
	if method := methodFor(q.Pending[0], by); method == policy.Passkey || method == policy.Slack {
		return "", elsewhere(q.Pending[0].ID, method)
	}
	return "", wire.Refusef(reasons.NoCode, "no code is out for %s; see 'countersign-approve list', and get one with 'countersign-approve send ID'", by)
}

// nextRequest returns the request whose code is out or, failing that, the oldest that needs none. chosen may rule either out.
func nextRequest(q operator.Queue, by string, chosen policy.Method) string {
	if id, _ := codeOut(q, by); id != "" && chosen != policy.Terminal {
		return id
	}
	for _, item := range q.Pending {
		if cmp.Or(chosen, methodFor(item, by)) == policy.Terminal && slices.Contains(methodsOf(item, by), policy.Terminal) {
			return item.ID
		}
	}
	return ""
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
