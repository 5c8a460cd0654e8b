package boundary

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"countersign/internal/host/account"
	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
)

const (
	patience   = 20 * time.Second
	ownAccount = "run the agent under an account of its own, and run this check as that account"
)

var someCapability = regexp.MustCompile(`(?m)^CapPrm:\s*0*[1-9a-f]`)

func identity(in *installation) (results []Result) {
	status, _ := os.ReadFile("/proc/self/status") // Only Linux has it, and capabilities.
	switch {
	case account.Self() == 0:
		results = append(results, finding("this account is root", ownAccount))
	case in.stateDir != "" && owns(in.stateDir) || owns(in.publicDir):
		results = append(results, finding("this account is the broker's", ownAccount))
	case someCapability.Match(status):
		results = append(results, finding("this process holds capabilities, which can override file modes", "start the agent with none"))
	}
	if in.singleAccount {
		results = append(results, finding("the config sets single_account, so the broker enforces no boundary", "remove it, and "+ownAccount))
	}
	return results
}

// operatorRoles asks the broker, since the socket itself takes any connection.
// Neither message can change anything: one only reads, and the other names no run.
func operatorRoles(ctx context.Context, dir string) (results []Result) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, role := range []struct{ op, name, refusal string }{
		{"health", "an approver or administrator", "not_an_approver"},
		{"run.end", "a launcher", "not_a_launcher"},
	} {
		err := wire.Call(ctx, dir, wire.OperatorSocket, operator.Message{Op: role.op}, new(any))
		switch e, _ := errors.AsType[*wire.Error](err); {
		case e == nil || e.Reason == "not_found":
			results = append(results, finding("the broker accepts this account as "+role.name, "give that role another account in the policy, and apply it"))
		case e.Reason != role.refusal:
			return append(results, unchecked(fmt.Sprintf("no answer on the operator's socket in %s (%s)", dir, e.Reason), "start the broker, and check again"))
		}
	}
	return results
}

// privileged says what the members of a group can usually do.
var privileged = map[string]string{
	"root": "reach root's files", "sudo": "use sudo", "wheel": "use sudo or su", "admin": "use sudo",
	"docker": "start a container as root", "lxd": "start a container as root", "incus-admin": "start a container as root",
	"libvirt": "attach the host's disks to a guest", "disk": "read and write whole disks", "shadow": "read password hashes",
}

// groups counts the process's groups, and those that the account would get at its next login.
func groups() (results []Result) {
	held, err := os.Getgroups()
	if err != nil {
		return []Result{unchecked("cannot list this process's groups: "+err.Error(), "look at the output of id")}
	}
	for _, gid := range account.Groups(account.Self()) {
		held = append(held, int(gid))
	}
	held = append(held, os.Getgid())
	slices.Sort(held)
	for _, gid := range slices.Compact(held) {
		g, err := user.LookupGroupId(strconv.Itoa(gid))
		if _, nameless := errors.AsType[user.UnknownGroupIdError](err); err != nil && !nameless {
			results = append(results, unchecked(fmt.Sprintf("cannot name group %d: %v", gid, err), "look at the output of id"))
		} else if err == nil && privileged[g.Name] != "" {
			results = append(results, finding(fmt.Sprintf("is in the group %s, whose members can %s", g.Name, privileged[g.Name]), "take the account out of that group, and restart the agent"))
		}
	}
	return results
}

var noSudoRule = regexp.MustCompile(`is not allowed to run sudo|may not run sudo|not in the sudoers|do not exist in the passwd|unknown uid`)

// sudo only lists, and never prompts. Its output is not shown, since a rule can hold a secret.
func sudo(ctx context.Context) []Result {
	list := fmt.Sprintf(`run sudo -l -U '#%d' as root`, account.Self())
	path, err := exec.LookPath("sudo")
	if err != nil {
		if _, err := os.Stat("/usr/bin/sudo"); err == nil {
			return []Result{unchecked("sudo is installed, but is not on this PATH", list)}
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "-n", "-l")
	cmd.Env, cmd.WaitDelay = []string{"LC_ALL=C"}, time.Second
	switch out, err := cmd.CombinedOutput(); {
	case noSudoRule.Match(out):
		return nil
	case err == nil:
		return []Result{finding("sudo lists commands that this account may run", list+", and remove those rules with visudo")}
	}
	return []Result{unchecked("sudo would not list this account's rules; it usually wants a password first", list)}
}

var (
	keyName  = regexp.MustCompile(`(?i)(stripe|twilio|smtp|slack|ntfy).*(key|secret|token|pass)`)
	keyValue = regexp.MustCompile(`\b[sr]k_(live|test)_\w|AGE-SECRET-KEY-1|\bAC[0-9a-f]{32}:\w`)
	// A publishable key is no secret, and neither is a path or a reference.
	harmless = regexp.MustCompile(`^$|^pk_|^/|^(file|vault|keychain):`)
)

func environment(variables []string) (results []Result) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if keyValue.MatchString(name) {
			name = "whose own name"
		} else if !keyValue.MatchString(value) && (!keyName.MatchString(name) || harmless.MatchString(value)) {
			continue
		}
		results = append(results, finding("the variable "+name+" looks like a provider's key", "remove it from whatever starts the agent, and replace the key"))
	}
	return results
}
