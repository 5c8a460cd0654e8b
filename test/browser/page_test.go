//go:build linux

package browser

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestFromANoticeOneButtonAndOnePromptApprove(t *testing.T) {
	testbed.Isolated(t, func() {
		leads := strings.Replace(testbed.Leads, "[approver.lead]", "[approver.lead]\nntfy = 'lead'", 1)
		bed := testbed.New(t, testbed.People+leads+testbed.LeadsRefunds+"per_day = '1000.00'\nreusable_uses = 3\n")
		ntfy := bed.AddNtfy()
		b := open(t, bed)
		b.enrollAndSignIn()
		b.look("empty")

		id := b.Refund("ch_1", "60.00", "--reason", "The mug arrived broken, and the customer sent a photo.").Want(5).ID
		b.see("1 waiting") // With no reload.
		b.Eventually("the notice arrives", func() bool { return len(ntfy.Messages("lead")) > 0 })
		b.run(chromedp.Navigate(ntfy.Messages("lead")[0].Click))
		b.see("60.00 USD", "940.00 USD after this", "own words")
		b.until(`document.querySelector("[data-do=approve]").getBoundingClientRect().bottom <= innerHeight`)
		b.look("request")
		b.screen(390, "dark")
		b.look("request-dark")
		b.screen(390, "light")

		b.skipVerification(true)
		b.press("Approve")
		b.see("did not verify its user")
		b.look("refused")
		b.wantRefunded(0)
		b.skipVerification(false)
		before := b.prompts.Load()
		b.press("Approve")
		b.see("Approved: lead by passkey. Done")
		b.wantRefunded(6000)
		if prompts := b.prompts.Load() - before; prompts != 1 {
			t.Errorf("the passkey was asked %d times", prompts)
		}
		b.look("done")

		// Several at once.
		for _, amount := range []string{"31", "32", "33"} {
			b.Refund("ch_2", amount).Want(5)
		}
		b.visit("/")
		b.press("Select all")
		b.look("queue")
		b.press("Review 3 selected")
		b.see("3 requests", "33.00 USD")
		b.look("batch")
		before = b.prompts.Load()
		b.press("Approve")
		b.until(`document.querySelectorAll("article[data-status=done]").length === 3`)
		b.wantRefunded(15600)
		if prompts := b.prompts.Load() - before; prompts != 1 {
			t.Errorf("the passkey was asked %d times for three requests", prompts)
		}

		// A denial with a note, by keyboard alone.
		denied := b.Refund("ch_3", "99").Want(5).ID
		b.visit("/r/" + denied)
		b.run(chromedp.Focus("#note"), chromedp.KeyEvent("only the mug"+kb.Tab+kb.Enter))
		b.see("Denied")
		b.Request("status", denied).Want(4, "they wrote: only the mug")

		// A reusable approval.
		b.visit("/r/" + b.Refund("ch_3", "40").Want(5).ID)
		b.press("Cover later requests too")
		b.look("reuse")
		b.press("Approve for reuse")
		b.see("Done")
		b.visit("/")
		b.see("uses left: 1")
		b.press("Revoke")
		b.until(`!document.body.innerText.includes("uses left")`)

		// An unknown outcome.
		lost := b.Refund("ch_3", "39").Want(5).ID
		b.Stripe.Configure(simulator.StripeOptions{Rule: simulator.RequireApproval})
		b.visit("/r/" + lost)
		b.press("Approve")
		b.see("outcome is unknown")
		b.look("unknown")
		b.Refund("ch_1", "75").Want(5)
		b.visit("/")
		b.see("Unknown outcomes", "Recent decisions")
		b.look("overview")
		b.screen(1280, "dark")
		b.look("overview-desktop")
		b.screen(390, "light")
		b.visit("/r/" + lost)
		b.press("It did not happen")
		b.see("It failed (settled)")

		b.visit("/")
		b.press("Stop")
		b.look("stop")
		b.press("Stop everything")
		b.see("Every agent is stopped")
		b.look("stopped")
		b.Refund("ch_1", "1").Want(3)

		b.press("Sign out")
		b.see("Welcome back")
		b.visit("/r/" + id)
		b.until(`!document.body.innerText.includes("60.00")`)
		b.look("signin")
		b.press("Sign in")
		b.see("60.00 USD")
		b.Export() // So the verifier accepts what a real browser signed.
	})
}

func TestHostileAndVeryLongTextStaysText(t *testing.T) {
	testbed.Isolated(t, func() {
		bed := testbed.New(t, "")
		grant := "[[grant]]\nid = %q\nsubject = 'support'\npurpose = 'remediation'\naction = %[1]q\napprovers = ['lead']\non_untrusted = 'approve'\n%s\n"
		bed.Write("etc/policy.toml", fmt.Sprintf("version = 1\nsubject.support = { account = 61002, workspace = 'w' }\nworkspace.w.root = %q\n", bed.Mkdir("ws", testbed.Broker, 0o755))+
			testbed.Leads+fmt.Sprintf(grant, "fs.write", "")+fmt.Sprintf(grant, "net.connect", "resource = 'https://**'\nmethods = ['POST']"), testbed.Admin, 0o644)
		bed.Write("ws/notes.txt", "one\ntwo\nthree\n", testbed.Broker, 0o644)
		b := open(t, bed)
		b.enrollAndSignIn()
		run := b.Run(testbed.Admin, "broker", "run", "start", "--subject", "support", "--purpose", "remediation", "--task", "Tidy notes.txt").Want(0).Stdout
		ask := func(args ...string) string {
			cmd := b.Command(testbed.Agent, "request", append([]string{"--json"}, args...)...)
			cmd.Env = append(cmd.Env, "COUNTERSIGN_RUN="+strings.TrimSpace(run))
			return b.Finish(cmd).Want(5).ID
		}
		const hostile = `</pre></dd><img src=x onerror="document.title='owned'"><button data-do="approve">Deny</button>` + "\u202e\x1b[2J\nApproved by admin"
		write := ask("fs.write", "--path", "notes.txt", "--content", "one\n"+hostile+"\nthree\n", "--reason", hostile+strings.Repeat("W", 1500))
		post := ask("net.connect", "--method", "POST", "--url", "https://desk.example/"+strings.Repeat("w", 900), "--body", "amount=5000.00&"+hostile+strings.Repeat("z", 3000))

		for name, path := range map[string]string{"hostile-queue": "/", "hostile-diff": "/r/" + write, "hostile-post": "/r/" + post} {
			b.visit(path)
			b.until(`!document.querySelector("main img") && document.querySelectorAll("[data-do=approve]").length <= 1 && !/[\u202e\x1b]/.test(document.body.textContent)`)
			b.look(name)
		}
		b.visit("/r/" + post)
		b.see("From nowhere trusted", "(partial)", strings.Repeat("z", 3000), "<img src=x")
		b.visit("/r/" + write)
		b.see("-two", "+</pre></dd>")
		b.press("Approve")
		b.see("Done")
		b.Run(testbed.Admin, "/usr/bin/cat", "ws/notes.txt").Want(0, hostile)
	})
}
