package testbed

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"countersign/internal/host/account"
	"countersign/test/simulator"
)

// Origin is where a test's page is said to be, unless a browser must reach it. Nothing connects to it.
const Origin = "https://countersign.example"

// AppendTo adds text to the end of a file.
func (in *Installation) AppendTo(path, text string) {
	in.T.Helper()
	data, err := os.ReadFile(path)
	in.Must(err)
	in.Must(os.WriteFile(path, append(data, text...), 0))
}

// AddGateway gives the config a page at an origin.
func (in *Installation) AddGateway(origin string) {
	in.T.Helper()
	in.AppendTo(in.Config, fmt.Sprintf("\n[gateway]\naccount = %d\nurl = %q\n", Gateway, origin))
}

// writeSecret gives a file to whoever owns the other secrets.
func (in *Installation) writeSecret(name, value string) {
	in.T.Helper()
	owner, group, err := account.Owner(in.State)
	in.Must(err)
	in.Must(os.Chown(in.WriteFile("etc/"+name, value, 0o600), int(owner), int(group)))
}

// AddSlack gives the config a simulated Slack.
func (in *Installation) AddSlack() *simulator.Slack {
	in.T.Helper()
	slack, err := simulator.NewSlack("")
	in.Must(err)
	in.T.Cleanup(slack.Close)
	in.writeSecret("slack-bot", simulator.SlackBotToken)
	in.writeSecret("slack-app", simulator.SlackAppToken)
	in.AppendTo(in.Config, fmt.Sprintf("\n[slack]\nbot_token = \"file:slack-bot\"\napp_token = \"file:slack-app\"\nteam = %q\nbase_url = %q\n", simulator.SlackTeam, slack.URL))
	return slack
}

// AddNtfy gives the config a simulated ntfy.
func (in *Installation) AddNtfy() *simulator.Ntfy {
	in.T.Helper()
	ntfy, err := simulator.NewNtfy("")
	in.Must(err)
	in.T.Cleanup(ntfy.Close)
	in.writeSecret("ntfy-token", simulator.NtfyToken)
	in.AppendTo(in.Config, fmt.Sprintf("\n[ntfy]\nurl = %q\ntoken = \"file:ntfy-token\"\n", ntfy.URL))
	return ntfy
}

// StartGateway runs the gateway under its account until the test ends, and returns its address and its process.
func (b *Bed) StartGateway(listen string, flags ...string) (address string, process *os.Process) {
	b.T.Helper()
	cmd := b.Command(Gateway, "gateway", append([]string{"--listen", listen}, flags...)...)
	log := b.Background(cmd)
	var ready struct{ Listen string }
	b.Eventually("the gateway starts", func() bool {
		line, _, _ := strings.Cut(log(), "\n")
		return json.Unmarshal([]byte(line), &ready) == nil
	})
	return ready.Listen, cmd.Process
}

// Background starts a command that runs until the test ends. It returns a function that reads all that this has printed.
func (in *Installation) Background(cmd *exec.Cmd) (printed func() string) {
	in.T.Helper()
	log, err := os.CreateTemp(in.Dir, "*.log")
	in.Must(err)
	defer log.Close()
	printed = func() string {
		data, _ := os.ReadFile(log.Name())
		return string(data)
	}
	cmd.Stdout, cmd.Stderr = log, log
	in.Must(cmd.Start())
	in.T.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended.
		_ = cmd.Wait()
		if text := printed(); in.T.Failed() {
			in.T.Logf("the output of %s ends:\n%s", cmd.Path, text[max(0, len(text)-3000):])
		}
	})
	return printed
}

// Invite returns a link by which an approver enrolls a passkey.
func (b *Bed) Invite(approver string) string {
	b.T.Helper()
	var invited struct{ Link string }
	b.Run(Admin, "broker", "approver", "enroll", approver, "--by", "admin", "--json").Want(0).Decode(&invited)
	return invited.Link
}
