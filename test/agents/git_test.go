//go:build linux

package agents

import (
	"fmt"
	"strings"
	"testing"

	"countersign/test/testbed"
)

// gitBed has the repository cloned, with a second commit on its main.
func gitBed(t *testing.T, pushKeys string) (*testbed.Bed, *site, forge) {
	s := newSite(t)
	b := startBed(t, s.secret()+s.grant("fetch", "/shop/**", `methods = ["FETCH"]`)+s.grant("push", "/shop/cart.git/**", `methods = ["PUSH"]; `+pushKeys)+s.grant("post", "/**", `methods = ["POST"]; except = "**/files/*"`))
	f := newForge(b, s, "", realKey, map[string]string{"README.md": "A cart.\n"})
	confined(b, "git clone -q "+s.URL+`/shop/cart.git cart; git config --global user.name agent; git config --global user.email agent@shop.example
		git -C cart commit -q --allow-empty -m second`).Want(0)
	return b, s, f
}

func TestPushMovesOnlyTheRefsThatItsGrantNames(t *testing.T) {
	t.Parallel()
	b, s, f := gitBed(t, `refs = ["refs/heads/agent/*", ":refs/heads/agent/done"]`)
	push := func(args string) testbed.Result { return confined(b, "git -C cart push "+args) }

	for _, refused := range []string{"main", "HEAD:agent/a main", ":old", "HEAD:refs/tags/v1", "HEAD:agent/a -o merge_request.create", "--mirror"} {
		push("origin "+refused).Want(1, "403", "no_grant")
	}
	f.wantRefs("main=first old=first")
	push("origin HEAD:refs/heads/agent/a HEAD:refs/heads/agent/done").Want(0)
	push("origin :agent/a").Want(1, "no_grant")
	push("origin :agent/done").Want(0)
	confined(b, "cd cart; head -c 5M /dev/urandom > large; git add large; git commit -qm large; git push origin HEAD:agent/a; git fetch; git ls-remote").Want(0)
	f.wantRefs("agent/a=large main=first old=first")

	// A grant of POST is none to push, however the request is spelt.
	in := enter(t, b, testbed.Agent)
	line := f.git("rev-parse main") + " " + f.git("rev-parse agent/a") + " refs/heads/main\x00report-status"
	body := fmt.Sprintf("%04x%s0000", len(line)+4, line)
	s.take()
	for _, path := range []string{"/git-receive-pack", "/GIT-receive-pack/", "/git%2Dreceive-pack", "/x?service=git%2Dreceive-pack", "/git-receive-pack?/git-upload-pack"} {
		in.do("POST", s.URL+"/shop/cart.git"+path, body).want(403)
	}
	const typed = "Content-Type: application/x-git-receive-pack-request"
	in.do("POST", s.URL+"/shop/cart.git/git-receive-pack", body, typed).want(403, "no_grant")
	in.do("POST", s.URL+"/shop/cart.git/git-receive-pack", "0000"+body, typed).want(403, "invalid_push")

	// Nor is a grant to push or fetch one for anything else.
	allowed := strings.Replace(body, "heads/main\x00report", "heads/agent/a\x00rep", 1)
	in.do("DELETE", s.URL+"/shop/cart.git/branches/main", allowed, typed).want(403, "invalid_push")
	in.do("DELETE", s.URL+"/shop/cart.git/branches/main?git-receive-pack", "0000").want(403, "invalid_push")
	in.do("POST", s.URL+"/shop/files/git-upload-pack", "{}", "Content-Type: application/json").want(403, "no_grant")
	in.do("POST", s.URL+"/shop/cart.git/git-receive-pack", allowed, typed, "Content-Encoding: gzip").want(403, "invalid_push")
	in.get(s.URL+"/shop/cart.git/issues").want(403, "no_grant")
	in.do("POST", s.URL+"/form", body).want(200)
	s.got(t, "POST /form")
}

func TestHeldPushShowsItsRefsAndIsSentOnceApproved(t *testing.T) {
	t.Parallel()
	b, _, f := gitBed(t, `approvers = ["oncall"]; wait = "20ms"`)
	push := func(args string) testbed.Result { return confined(b, "git -C cart push origin "+args) }

	push("main :old").Want(1, "pending", "again")
	id := b.NextHeld()
	b.Run(testbed.Operator, "approve", "show", id).Want(0, "git push of 2 refs", "move refs/heads/main from "+f.git("rev-parse main"), "DELETE refs/heads/old")
	b.Approve(id).Want(5)
	push("main").Want(1, "pending")
	f.wantRefs("main=first old=first")
	push("main :old").Want(0)
	f.wantRefs("main=second")

	// Git packs again when it retries, and sends a large pack in pieces.
	confined(b, "cd cart; for i in $(seq 40); do head -c 100K /dev/urandom | base64 > $i; cp $i copy$i; echo >> copy$i; done; git add .; git commit -qm large").Want(0)
	b.Run(testbed.Operator, "approve", "deny", b.NextHeld(), "--denied-by", "oncall").Want(0)
	push("main").Want(1, "pending")
	b.Approve(b.NextHeld()).Want(5)
	push("main").Want(0)
	f.wantRefs("main=large")
}
