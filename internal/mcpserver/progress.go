package mcpserver

import (
	"context"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"countersign/pkg/action"
	"countersign/pkg/client"
)

const (
	// answerWithin is below the minute after which many clients give up on a call.
	answerWithin = 45 * time.Second
	tellEvery    = 5 * time.Second
)

// progress tells a client where its request stands. It is nil if the client has not asked.
type progress func(client.Answer)

func progressOf(ctx context.Context, request *mcp.CallToolRequest) progress {
	token := request.Params.GetProgressToken()
	if token == nil {
		return nil
	}
	var count float64
	return func(a client.Answer) {
		count++
		message := fmt.Sprintf("request %s is %s", a.ID, a.Status)
		_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: count, Message: message}) // It may have gone.
	}
}

// submit proposes a call, and follows it for as long as a client can be expected to wait. One that
// is held is returned at once, unless forPerson is set and the client can be told what it waits for.
func submit(ctx context.Context, c *client.Client, call action.Call, key string, tell progress, forPerson bool) (client.Answer, error) {
	deadline := time.Now().Add(answerWithin)
	a, err := c.SubmitWithin(ctx, call, key, tellEvery)
	waits := a.Status == client.Running || a.Status == client.Pending && forPerson && tell != nil
	if err != nil || !waits {
		return a, err
	}
	// guard "mcp: a long call is answered with its id"
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	later, _ := await(ctx, c, a, tell) // An error in its place would hide the id of a request that may still run.
	later.Repeat = a.Repeat
	return later, nil
}

// await returns a request once it has an outcome, or as it last stood when ctx ends.
func await(ctx context.Context, c *client.Client, a client.Answer, tell progress) (client.Answer, error) {
	for {
		if tell != nil && a.Status != "" {
			tell(a)
		}
		step, cancel := context.WithTimeout(ctx, tellEvery)
		later, err := c.Wait(step, a.ID)
		ranOut := step.Err() != nil
		cancel()
		if later.Status != "" {
			a = later
		}
		isOpen := a.Status == "" || a.Status == client.Pending || a.Status == client.Running
		switch {
		case ranOut && isOpen && ctx.Err() == nil:
		case ranOut && a.Status != "":
			return a, nil
		default:
			return a, err
		}
	}
}
