//go:build linux

package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"countersign/test/testbed"
)

// A gateSign is one way in which the world can tell that the broker did something for a call.
type gateSign string

const (
	signIntent     gateSign = "Stripe was asked for a PaymentIntent"
	signStripe     gateSign = "Stripe was called"
	signSMS        gateSign = "Twilio was asked to send a message"
	signSMTP       gateSign = "the mail server had a login"
	signWeb        gateSign = "the web server had a connection"
	signFolder     gateSign = "a folder of the workspace was opened"
	signFile       gateSign = "a file of the workspace was opened or changed"
	signSource     gateSign = "the record source was opened"
	signPlugin     gateSign = "the plugin's code was opened"
	signExecutable gateSign = "the executable was opened"
	signVault      gateSign = "the vault was opened"
	signProcess    gateSign = "the broker started a program"
	signWorker     gateSign = "the broker started a worker"
)

// gateWatch sees what a broker does from outside it: at the servers, through inotify, and in /proc.
type gateWatch struct {
	b           *testbed.Bed
	site        *httptest.Server
	connections atomic.Int64
	inotify     int
	folders     map[uint32]gateSign // by watch descriptor
}

func newGateWatch(b *testbed.Bed) *gateWatch {
	w := &gateWatch{b: b, folders: map[uint32]gateSign{}}
	w.site = httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	w.site.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			w.connections.Add(1)
		}
	}
	w.site.Start()
	b.T.Cleanup(w.site.Close)
	var err error
	w.inotify, err = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	b.Must(err)
	b.T.Cleanup(func() { _ = unix.Close(w.inotify) })
	return w
}

// folder watches a folder below the bed's, and what is directly in it.
func (w *gateWatch) folder(name string, sign gateSign) {
	const events = unix.IN_OPEN | unix.IN_ACCESS | unix.IN_MODIFY | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE
	wd, err := unix.InotifyAddWatch(w.inotify, filepath.Join(w.b.Dir, name), events)
	w.b.Must(err)
	w.folders[uint32(wd)] = sign
}

// during returns the signs that appear while do runs. The kernel queues an event within the system call that causes it.
func (w *gateWatch) during(do func()) []gateSign {
	// A running plugin's code is opened again only once it may have changed.
	w.b.Must(os.Chtimes(filepath.Join(w.b.Dir, "code"), time.Now(), time.Now()))
	w.touched()
	before := w.counters()
	do()
	signs := w.touched()
	for sign, now := range w.counters() {
		if now != before[sign] {
			signs = append(signs, sign)
		}
	}
	slices.Sort(signs)
	return slices.Compact(signs)
}

func (w *gateWatch) counters() map[gateSign]any {
	intents := w.b.Stripe.Calls("GET", "/v1/payment_intents/*")
	return map[gateSign]any{
		signIntent:  intents,
		signStripe:  w.b.Stripe.Calls("", "") - intents,
		signSMS:     len(w.b.Twilio.Messages(gateCustomer)),
		signSMTP:    w.b.SMTP.Logins(),
		signWeb:     w.connections.Load(),
		signProcess: fmt.Sprint(w.children(false), w.endedChildren()),
		signWorker:  fmt.Sprint(w.children(true)),
	}
}

// children returns the broker's living workers, or its other children.
func (w *gateWatch) children(workers bool) []testbed.Child {
	return slices.DeleteFunc(w.b.Children(), func(c testbed.Child) bool { return workers != (c.Kind != "") })
}

// endedChildren changes whenever a child of the broker's ends. It is their page faults, of which none has zero.
func (w *gateWatch) endedChildren() string {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", w.b.PID()))
	w.b.Must(err)
	stat := string(data)
	const cminflt = 8
	return strings.Fields(stat[strings.LastIndex(stat, ")")+1:])[cminflt]
}

// touched empties the queue of inotify events, and returns their signs.
func (w *gateWatch) touched() (signs []gateSign) {
	buffer := make([]byte, 1<<16)
	for {
		n, err := unix.Read(w.inotify, buffer)
		if errors.Is(err, unix.EAGAIN) {
			return signs
		}
		w.b.Must(err)
		for events := buffer[:n]; len(events) > 0; {
			sign, mask := w.folders[binary.NativeEndian.Uint32(events)], binary.NativeEndian.Uint32(events[4:])
			if sign == signFile && mask == unix.IN_OPEN|unix.IN_ISDIR {
				sign = signFolder
			}
			signs = append(signs, sign)
			events = events[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):]
		}
	}
}
