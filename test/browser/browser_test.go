//go:build linux

// Package browser tests the page in headless Chromium, with its virtual authenticator. With COUNTERSIGN_SCREENSHOTS
// set to a folder, it leaves a picture of each state there.
package browser

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"

	"countersign/test/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

const origin = "http://localhost:8470"

// browser is one tab of 390 pixels, on a device with a fingerprint reader.
type browser struct {
	*testbed.Bed
	t             *testing.T
	ctx           context.Context
	authenticator webauthn.AuthenticatorID
	prompts       atomic.Int64 // that the passkey has answered
}

// open starts the broker, the gateway and Chromium. The test must be isolated.
func open(t *testing.T, bed *testbed.Bed) *browser {
	program, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip(err)
	}
	bed.AddGateway(origin)
	bed.Start()
	bed.StartGateway("127.0.0.1:8470")

	home := bed.Mkdir("browser", testbed.Stranger, 0o700)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.UserDataDir(home), chromedp.NoInheritEnv,
		chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) {
			cmd.Env, cmd.Dir = []string{"HOME=" + home, "PATH=/usr/bin:/bin"}, home
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(testbed.Stranger), Gid: uint32(testbed.Stranger)}}
		}))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	b := &browser{Bed: bed, t: t}
	b.ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	b.Must(chromedp.Listen(b.ctx, b.observe))
	call(b, webauthn.Enable, webauthn.EnableParams{})
	b.authenticator = call(b, webauthn.AddVirtualAuthenticator, webauthn.AddVirtualAuthenticatorParams{Options: &webauthn.VirtualAuthenticatorOptions{
		Protocol: webauthn.AuthenticatorProtocolCtap2, Transport: webauthn.AuthenticatorTransportInternal,
		HasResidentKey: true, HasUserVerification: true, IsUserVerified: true, AutomaticPresenceSimulation: true,
	}}).AuthenticatorID
	b.screen(390, "light")
	return b
}

// observe fails the test on a script's error, a breach of the content policy, or a request to another site.
func (b *browser) observe(event any) {
	switch e := event.(type) {
	case *webauthn.EventCredentialAsserted:
		b.prompts.Add(1)
	case *runtime.EventExceptionThrown:
		b.t.Errorf("the script threw %v", e.ExceptionDetails)
	case *log.EventEntryAdded:
		if e.Entry.Source == "security" {
			b.t.Errorf("the browser says %s", e.Entry.Text)
		}
	case *network.EventRequestWillBeSent:
		if !strings.HasPrefix(e.Request.URL, origin+"/") && !strings.HasPrefix(e.Request.URL, "data:") {
			b.t.Errorf("the page asked for %s", e.Request.URL)
		}
	}
}

func (b *browser) run(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	b.Must(chromedp.Do(b.ctx, steps...))
}

func call[P, R any](b *browser, command cdp.Command[P, R], params P) R {
	b.t.Helper()
	result, err := chromedp.Call(b.ctx, command, params)
	b.Must(err)
	return result
}

func (b *browser) screen(width int64, scheme string) {
	b.run(chromedp.EmulateViewport(width, 780, chromedp.EmulateScale(2)))
	call(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
}

// skipVerification has the device answer without having verified its user.
func (b *browser) skipVerification(skip bool) {
	call(b, webauthn.SetResponseOverrideBits, webauthn.SetResponseOverrideBitsParams{AuthenticatorID: b.authenticator, IsBadUV: &skip})
}

func (b *browser) visit(path string) {
	b.t.Helper()
	b.run(chromedp.Navigate(origin + path))
}

// until waits for an expression to be true. The page may reload meanwhile.
func (b *browser) until(expression string) {
	b.t.Helper()
	b.Eventually(expression, func() bool {
		holds, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState === "complete" && Boolean(`+expression+`)`))
		return holds
	})
}

func (b *browser) see(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until(fmt.Sprintf("document.body.innerText.includes(%q)", text))
	}
}

// press presses the visible button or link with this name.
func (b *browser) press(name string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`((e) => e && (e.click(), true))([...document.querySelectorAll("button, a, summary")].find(
		(e) => e.checkVisibility() && !e.disabled && e.innerText.trim() === %q))`, name))
}

// look checks that nothing makes the page wider than the screen, and takes a picture of it.
func (b *browser) look(name string) {
	b.t.Helper()
	fits, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.documentElement.scrollWidth <= innerWidth`))
	b.Must(err)
	if !fits {
		b.t.Errorf("%s: the page is wider than the screen", name)
	}
	if folder := os.Getenv("COUNTERSIGN_SCREENSHOTS"); folder != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		b.Must(err)
		b.Must(os.WriteFile(filepath.Join(folder, name+".png"), picture, 0o644))
	}
}

func (b *browser) enrollAndSignIn() {
	b.t.Helper()
	b.visit(strings.TrimPrefix(b.Invite("lead"), origin))
	b.see("approve as lead")
	b.look("enroll")
	b.press("Create passkey")
	b.see("Passkey created")
	b.look("enrolled")
	b.press("Sign in")
	b.see("You are lead")
}

func (b *browser) wantRefunded(cents int64) {
	b.t.Helper()
	if got := b.Stripe.Refunded(""); got != cents {
		b.t.Fatalf("Stripe has refunded %d, want %d", got, cents)
	}
}
