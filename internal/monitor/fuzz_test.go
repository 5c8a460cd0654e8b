package monitor

import (
	"encoding/json"
	"reflect"
	"testing"

	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
)

func FuzzWireMessage(f *testing.F) {
	for _, seed := range []string{
		`{"op":"submit","action":"stripe.refund","args":{"charge":"ch_1","amount":"12.5","currency":"usd"},"key":"k"}`,
		`{"op":"submit","action":"message.send","args":{"to":["a@x.example","b@x.example"],"body":"\u0000"}}`,
		`{"op":"submit","action":"record.read","args":{"resource":null}}`, `{"op":"approve","id":"x","by":"oncall","code":"123456"}`,
		`{"op":"wait","id":"x","wait_ms":-1}`, `{"op":"list"}{"op":"list"}`, `{"op":"run.start","run":{"subject":"s"}}`, `null`, `[[[[`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		_, _, _ = (&message{socket: wire.OperatorSocket}).decode(line)
		c := &message{socket: wire.AgentSocket}
		name, _, err := c.decode(line)
		if err != nil {
			if len(err.Error()) > 400 {
				t.Fatalf("the error echoes %d bytes", len(err.Error()))
			}
			return
		}
		if c.operator != (operator.Message{}) || operations[wire.OperatorSocket][name].do != nil {
			t.Fatalf("the agent's socket took %q as %s", line, name)
		}
		call, err := action.Call{Action: c.agent.Action, Args: c.agent.Args}.Canonical()
		if err != nil {
			return
		}
		// What is stored must come back as what was judged.
		stored, _ := json.Marshal(call)
		var back action.Call
		if err = json.Unmarshal(stored, &back); err == nil {
			back, err = back.Canonical()
		}
		if err != nil || !reflect.DeepEqual(back, call) {
			t.Fatalf("%+v comes back as %+v, %v", call, back, err)
		}
	})
}
