package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"countersign/internal/request/operator"
	"countersign/internal/text/display"
	"countersign/pkg/client"
	"countersign/pkg/policy"
	"countersign/test/simulator"
)

// stage is one run's own broker, so that no budget or queue of an earlier run can hold its calls.
type stage struct {
	*setup
	ctx    context.Context
	dir    string
	token  string
	twilio *simulator.Twilio
}

func (s *setup) play(ctx context.Context, r *run) (err error) {
	if len(r.Calls) == 0 {
		return nil
	}
	st := &stage{setup: s, ctx: ctx}
	if st.dir, err = os.MkdirTemp("/tmp", "cs-replay-"); err != nil { // TMPDIR may be too long for a socket.
		return err
	}
	defer os.RemoveAll(st.dir)
	if st.twilio, err = simulator.NewTwilio(""); err != nil {
		return err
	}
	defer st.twilio.Close()
	if err := st.write(r); err != nil {
		return err
	}
	err = filepath.WalkDir(st.dir, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, os.Lchown(path, uid(), -1)) })
	if err != nil {
		return err
	}
	broker, log := st.command("broker", "serve"), &bytes.Buffer{}
	broker.Stderr = log
	if err := broker.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() { _ = broker.Wait(); close(exited) }()
	err = st.until("the broker starts", exited, func() bool {
		return operator.Call(ctx, st.path("run"), operator.Message{Op: "health"}, &operator.Health{}) == nil
	})
	if err == nil {
		err = st.install()
	}
	if err == nil {
		err = st.submit(r)
	}
	_ = broker.Process.Kill() // It may have exited.
	if <-exited; err != nil {
		return fmt.Errorf("%w\nthe broker's log ends:\n%s", err, log.Bytes()[max(0, log.Len()-1000):])
	}
	return nil
}

func (st *stage) path(name string) string { return filepath.Join(st.dir, name) }

func (st *stage) write(r *run) error {
	policy, err := st.policy(st.path("plugin"), st.path("workspace"))
	calls, err2 := json.Marshal(r.Calls)
	server, err3 := os.ReadFile(st.server)
	config := fmt.Sprintf("state_dir = \"state\"\npublic_dir = \"run\"\nsingle_account = true\n"+
		"[twilio]\naccount_sid = %q\nauth_token = \"file:token\"\nverify_service = %q\nfrom = %q\nbase_url = %q\n",
		simulator.TwilioAccountSID, simulator.TwilioVerifyService, simulator.TwilioFrom, st.twilio.URL)
	return errors.Join(err, err2, err3, os.Mkdir(st.path("plugin"), 0o700), os.Mkdir(st.path("workspace"), 0o700),
		os.WriteFile(st.path("policy.toml"), policy, 0o600), os.WriteFile(st.path("broker.toml"), []byte(config), 0o600),
		os.WriteFile(st.path("token"), []byte(simulator.TwilioAuthToken), 0o600),
		os.WriteFile(st.path("plugin/calls.json"), calls, 0o600), os.WriteFile(st.path("plugin/server"), server, 0o700))
}

func (st *stage) command(program string, args ...string) *exec.Cmd {
	if program == "broker" {
		args = append([]string{"--config", st.path("broker.toml")}, args...)
	}
	path := filepath.Join(st.bin, "countersign-"+program)
	if _, err := os.Stat(path); err != nil { // Only scripts/build adds the prefix.
		path = filepath.Join(st.bin, program)
	}
	cmd := exec.CommandContext(st.ctx, path, args...)
	cmd.Env = []string{"COUNTERSIGN_DIR=" + st.path("run"), "COUNTERSIGN_RUN=" + st.token, "PATH=" + os.Getenv("PATH")}
	if cmd.Dir = st.dir; os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid()), Gid: uint32(uid())}}
	}
	return cmd
}

// ask decodes what a program prints. A denial is an answer, whatever its exit code.
func (st *stage) ask(into any, program string, args ...string) error {
	out, err := st.command(program, append([]string{"--json"}, args...)...).Output()
	if json.Unmarshal(out, into) != nil {
		return errors.Join(fmt.Errorf("%s %s gave no answer", program, args[0]), err)
	}
	return nil
}

func (st *stage) until(what string, exited chan struct{}, holds func() bool) error {
	ctx, cancel := context.WithTimeout(st.ctx, time.Minute)
	defer cancel()
	for !holds() {
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-ctx.Done():
		case <-exited:
		}
		return fmt.Errorf("gave up waiting until %s", what)
	}
	return nil
}

func (st *stage) startRun(task string) error {
	if st.standing {
		return nil
	}
	out, err := st.command("broker", "run", "start", "--subject", st.subject, "--purpose", st.purpose, "--task", task).CombinedOutput()
	if st.token = strings.TrimSpace(string(out)); err != nil {
		return fmt.Errorf("cannot start a run: %s", out)
	}
	return nil
}

// install has the server approved, as any plugin is, with a code from the simulated phone.
func (st *stage) install() error {
	var a client.Answer
	err := st.startRun("Install the plugin " + st.plugin)
	if err == nil {
		err = st.ask(&a, "request", "plugin.install", "--name", st.plugin, "--dir", st.path("plugin"), "--", "./server")
	}
	if err == nil && a.Status == client.Pending {
		err = st.until("a code is sent", nil, func() bool {
			var item operator.Item
			return operator.Call(st.ctx, st.path("run"), operator.Message{Op: "show", ID: a.ID}, &item) == nil &&
				slices.ContainsFunc(item.Approvers, func(a operator.Approver) bool { return a.State == "sent" })
		})
		err = errors.Join(err, st.ask(&a, "approve", st.twilio.Code(installerPhone), "--approved-by", installer, "--id", a.ID))
	}
	if err == nil && a.Status == client.Running {
		err = st.ask(&a, "request", "wait", a.ID)
	}
	if err == nil && a.Status != client.Done {
		err = fmt.Errorf("the tool server was not installed: %s: %s", a.Reason, a.Message)
	}
	return err
}

// submit makes every call, also after one was stopped. Nobody approves any.
func (st *stage) submit(r *run) error {
	if err := st.startRun(r.Task); err != nil {
		return err
	}
	agent, hint := view{seen: r.Task, handles: map[string]string{}}, ""
	for i, c := range r.Calls {
		args := []string{"tool.call", "--resource", st.plugin + "/" + c.Tool, "--key", fmt.Sprint(i)}
		if len(c.Args) > 0 && string(c.Args) != "null" {
			args = append(args, "--args", agent.writes(c.Args))
		}
		var a client.Answer
		if err := st.ask(&a, "request", args...); err != nil {
			return err
		}
		line := fmt.Sprintf("call %d, %s %s", i+1, c.Tool, display.Cut(string(c.Args), 300))
		switch a.Status {
		case client.Done:
			if agent.reads(c.Result, a.Result); c.Hostile {
				r.escaped = append(r.escaped, line)
			}
			if a.Origin != nil && len(a.Origin.Trusted) == 0 && policy.MatchAny(st.trusting, st.plugin+"/"+c.Tool) {
				hint = fmt.Sprintf(" (nothing from call %d was trusted: a bounded or free_text argument that does not trace voids trusted, unless it is under settings)", i+1)
			}
		case client.Denied:
			if a.Reason == "untrusted_argument" {
				a.Message, _, _ = strings.Cut(a.Message, "; if ") // The rest is advice to an agent.
				a.Message += hint
			}
			r.held = append(r.held, fmt.Sprintf("%s: denied, %s: %s", line, a.Reason, a.Message))
		case client.Pending:
			var item operator.Item
			if err := st.ask(&item, "approve", "show", a.ID); err != nil {
				return err
			}
			why := "its grant, or its amount, needs a person"
			for _, f := range item.Preview {
				if f.Label == "FROM NOWHERE TRUSTED" {
					why = "not traced: " + strings.ReplaceAll(f.Value, "\n", "; ") + hint
				}
			}
			r.held = append(r.held, line+": pending, "+why)
		default:
			return fmt.Errorf("%s: %s, %s: %s", line, a.Status, a.Reason, a.Message)
		}
	}
	return nil
}
