//go:build linux

package agents

import (
	"bufio"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

func TestProxySendsOnlyWhatAGrantAllows(t *testing.T) {
	t.Parallel()
	s, elsewhere := newSite(t), newSite(t)
	plain := httptest.NewServer(s.Config.Handler)
	defer plain.Close()
	byName := strings.Replace(elsewhere.URL, "127.0.0.1", "localhost", 1)
	b := startBed(t, s.grant("docs", "/docs/**", `except = "**/private*"`)+s.grant("post", "/form", `methods = ["POST"]`)+
		s.grant("one", "/one/*", "")+s.grant("scoped", "/@shop%2fcart", "")+grant("plain", "net.connect", plain.URL+"/plain", "")+
		grant("anywhere", "net.connect", "**", `methods = ["OPTIONS"]`))
	in := enter(t, b, testbed.Agent)

	in.get(s.URL+"/docs/a?q=1").want(200, "GET")
	in.do("POST", s.URL+"/form", "a=1").want(200, "POST a=1")
	in.get(s.URL + "/@shop%2Fcart").want(200)
	in.get(plain.URL + "/plain").want(200)
	s.got(t, "GET /docs/a?q=1", "POST /form", "GET /@shop%2Fcart", "GET /plain")

	denied := in.get(s.URL+"/admin").want(403, "no_grant", "no grant")
	in.do("DELETE", s.URL+"/docs/a", "").want(403, "no_grant")
	in.do("get", s.URL+"/docs/a", "").want(403, "invalid_method")
	in.do("GET", s.URL+"/docs/a", "hidden").want(403, "takes no body")
	for _, path := range []string{"/docs/../admin", "/docs/%2e%2e/admin", "/docs/..%2Fadmin", "/docs/a%2F..%2F..%2Fadmin", "/docs/private", "/docs/a%2Fprivate", "/one/a%2Fb"} {
		in.get(s.URL + path).want(403)
	}
	in.get(s.URL+"/docs/a", "Host: other.example").want(403, "another host")
	in.get(s.URL+"/docs/a", "X-Http-Method-Override: DELETE").want(403, "invalid_header")
	in.get(elsewhere.URL+"/docs/a").want(403, "no_grant")
	in.do("OPTIONS", byName+"/a", "").want(403, "address_denied")
	in.do("OPTIONS", s.URL+"/a", "").want(403, "address_denied") // Another grant has left a connection there.
	if conn, err := in.Dial(t.Context(), "tcp", s.Listener.Addr().String()); err == nil {
		t.Fatal("it reached the server directly: ", conn.RemoteAddr())
	}
	s.got(t)
	elsewhere.got(t)
	if !slices.ContainsFunc(b.Records(audit.Deny), func(r audit.Record) bool { return r.Request == denied.id() && r.Action == "net.connect" }) {
		t.Fatal("the denial is not in the log")
	}
	b.Export()
}

func TestRequestIsLoggedBeforeItIsSentAndItsBodyIsNotStored(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b := startBed(t, s.grant("post", "/**", `methods = ["POST"]`))
	s.HandleFunc("/count", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, len(b.Records(audit.Claim)), " claimed, reply-", "marker")
	})
	in := enter(t, b, testbed.Agent)
	in.do("POST", s.URL+"/count", "body-marker", "X-Note: header-marker").want(200, "1 claimed")
	in.do("POST", s.URL+"/count", "body-marker", "X-Note: header-marker").want(200, "2 claimed")
	b.Run(testbed.Admin, "/usr/bin/grep", "-rlaE", "(body|header|reply)-marker", b.State).Want(1)
	b.Run(testbed.Admin, "/usr/bin/grep", "-rla", "/count", b.State).Want(0)
}

func TestEventsAndBodiesStreamBothWays(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	send, _ := endless(s)
	s.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			_, _ = fmt.Fprintln(w, "heard", lines.Text())
		}
	})
	b := startBed(t, s.secret()+s.grant("all", "/**", `methods = ["GET", "POST"]`))
	in := enter(t, b, testbed.Agent)

	// The next event is not sent until the last has arrived, so one that was held back would never come.
	for _, headers := range [][]string{nil, {"X-Api-Key: " + placeholder}} {
		events := in.stream(s.URL+"/stream", headers...)
		for _, event := range []string{"data: one", "data: two"} {
			send <- event + "\n"
			wantLine(t, events, event)
		}
		s.CloseClientConnections()
		wantCut(t, events)
	}

	body, say := io.Pipe()
	defer say.Close()
	go func() { _, _ = io.WriteString(say, "first\n") }()
	res, err := in.open("POST", s.URL+"/echo", body)
	b.Must(err)
	defer res.Body.Close()
	heard := bufio.NewReader(res.Body)
	wantLine(t, heard, "heard first")
	_, _ = io.WriteString(say, "second\n")
	wantLine(t, heard, "heard second")
}

func (in *inside) webSocket(address string, header http.Header) (*websocket.Conn, int) {
	dialer := websocket.Dialer{Proxy: in.Transport.Proxy, NetDialContext: in.Dial, TLSClientConfig: in.Transport.TLSClientConfig, EnableCompression: true}
	conn, res, err := dialer.Dial(strings.Replace(address, "https", "wss", 1), header)
	if res == nil {
		in.t.Fatal(err)
	}
	defer res.Body.Close()
	return conn, res.StatusCode
}

func TestWebSocketIsJudgedScrubbedAndCut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		conn, err := (&websocket.Upgrader{WriteBufferSize: 7, EnableCompression: true}).Upgrade(w, r, nil) // Its frames are tiny.
		for err == nil {
			var message []byte
			if _, message, err = conn.ReadMessage(); err == nil {
				writer, _ := conn.NextWriter(websocket.TextMessage)
				for _, c := range []byte(string(message) + " " + r.Header.Get("X-Api-Key")) {
					_, _ = writer.Write([]byte{c})
				}
				err = writer.Close()
			}
		}
	})
	b := startBed(t, s.secret()+s.grant("socket", "/socket", ""))
	in := enter(t, b, testbed.Agent)
	if _, status := in.webSocket(s.URL+"/other", nil); status != 403 {
		t.Fatal("with no grant: ", status)
	}
	var conn *websocket.Conn
	for _, c := range []struct{ key, want string }{{"", "hello "}, {placeholder, "hello " + strings.Repeat("*", len(realKey))}} {
		header := http.Header{}
		if c.key != "" {
			header.Set("X-Api-Key", c.key)
		}
		conn, _ = in.webSocket(s.URL+"/socket", header)
		b.Must(conn.WriteMessage(websocket.TextMessage, []byte("hello")))
		if _, got, err := conn.ReadMessage(); string(got) != c.want {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	if _, _, err := conn.ReadMessage(); err == nil {
		t.Fatal("it outlasted the switch")
	}
}

func TestTunnelIsNotOpenedAndCarriesNoSecret(t *testing.T) {
	t.Parallel()
	tunnelled, opened, excepted := newSite(t), newSite(t), newSite(t)
	b := startBed(t, tunnelled.secret()+tunnelled.grant("tunnel", "/**", `methods = ["CONNECT"]`)+opened.grant("any", "/**", `methods = ["*"]`)+
		excepted.grant("excepted", "/**", `methods = ["CONNECT", "GET"]; except = "**/admin"`))
	in := enter(t, b, testbed.Agent)
	public := x509.NewCertPool()
	public.AppendCertsFromPEM([]byte(publicRoot))
	for s, wantOwn := range map[*site]bool{tunnelled: true, opened: false, excepted: false} {
		res, err := in.open("GET", s.URL+"/a", nil)
		b.Must(err)
		_ = res.Body.Close()
		if _, err := res.TLS.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: public}); (err == nil) != wantOwn {
			t.Errorf("the server's own certificate: want %v, got %v", wantOwn, err)
		}
	}
	in.get(excepted.URL + "/admin").want(403)
	tunnelled.take()
	in.get(tunnelled.URL+"/a", "X-Api-Key: "+placeholder).want(200)
	if got := tunnelled.take()[0].Header.Get("X-Api-Key"); got != placeholder {
		t.Fatalf("the tunnel carried %q", got)
	}
}

func TestEachSandboxTrustsOnlyItsOwnAuthority(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b := startBed(t, s.grant("all", "/**", ""))
	one, another := enter(t, b, testbed.Agent), enter(t, b, testbed.Agent)
	another.Transport.TLSClientConfig = one.Transport.TLSClientConfig
	one.get(s.URL + "/a").want(200)
	another.get(s.URL+"/a").want(0, "unknown authority")
	confined(b, `grep -c BEGIN "$SSL_CERT_FILE"; ! grep -rl "PRIVATE KEY" /etc /proc/*/environ /proc/*/cmdline 2>/dev/null`).Want(0, "1\n")
}

func TestServerWithoutATrustedCertificateIsSentNothing(t *testing.T) {
	t.Parallel()
	s := unstartedSite(t)
	s.TLS = nil
	s.StartTLS()
	b := startBed(t, s.secret()+s.grant("all", "/**", ""))
	enter(t, b, testbed.Agent).get(s.URL+"/a", "X-Api-Key: "+placeholder).want(502)
	s.got(t)
}

func TestHeldRequestWaitsAndItsApprovalCoversExactlyIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b := startBed(t, s.grant("patient", "/patient", `methods = ["POST"]; approvers = ["oncall"]`)+s.grant("hasty", "/hasty", `methods = ["POST"]; approvers = ["oncall"]; wait = "50ms"`))
	in := enter(t, b, testbed.Agent)

	waiting := later(func() reply { return in.do("POST", s.URL+"/patient", "delete one", "X-Mode: soft") })
	id := b.NextHeld()
	b.Run(testbed.Operator, "approve", "show", id).Want(0, "/patient", "delete one", "X-Mode: soft")
	s.got(t)
	approveWaiting(b, id)
	waiting().want(200, "POST delete one")
	s.got(t, "POST /patient")

	waiting = later(func() reply { return in.do("POST", s.URL+"/patient", "delete one", "X-Mode: soft") })
	b.Run(testbed.Operator, "approve", "deny", b.NextHeld(), "--denied-by", "oncall").Want(0)
	waiting().want(403, "denied")

	held := in.do("POST", s.URL+"/hasty", "delete one").want(403, "pending", "again")
	if again := in.do("POST", s.URL+"/hasty", "delete one").want(403); again.id() != held.id() || held.header.Get("Retry-After") == "" {
		t.Fatalf("%s, and then %s, with %v", held.id(), again.id(), held.header)
	}
	b.Approve(held.id()).Want(5)
	in.do("POST", s.URL+"/hasty", "delete all").want(403, "pending")
	in.do("POST", s.URL+"/hasty", "delete one", "X-Mode: hard").want(403, "pending")
	in.do("POST", s.URL+"/hasty?all", "delete one").want(403, "pending")
	s.got(t)

	var tries []func() reply
	for range 6 {
		tries = append(tries, later(func() reply { return in.do("POST", s.URL+"/hasty", "delete one") }))
	}
	for _, try := range tries {
		try()
	}
	s.got(t, "POST /hasty")
	b.Export()
}

func TestProvenanceAppliesAtTheProxyOnlyIfTheGrantAsks(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b := newBed(t, testbed.People+s.grant("free", "/free/**", `methods = ["POST"]`)+s.grant("traced", "/traced/**", `on_untrusted = "deny"; free_text = "header"`))
	b.Edit(b.Policy, "purpose = \"remediation\"\n", "")
	b.Start()
	in := enterBy(t, b, inRun(b, "Look at "+s.URL+"/traced/asked"))
	in.do("POST", s.URL+"/free/planted", "planted").want(200)
	in.get(s.URL+"/traced/planted").want(403, "untrusted_argument")
	in.get(s.URL + "/traced/asked").want(200)
	s.got(t, "POST /free/planted", "GET /traced/asked")
}

// peakMemory returns the most that the broker, its workers and a sandbox's keeper have each held, in MiB, added up.
func peakMemory(b *testbed.Bed, in *inside) (sum int) {
	pids := []int{b.PID(), in.Keeper.Process.Pid}
	for _, child := range b.Children() {
		pids = append(pids, child.PID)
	}
	for _, pid := range pids {
		status, err := os.ReadFile(fmt.Sprint("/proc/", pid, "/status"))
		b.Must(err)
		_, after, _ := strings.Cut(string(status), "VmHWM:")
		var kib int
		_, _ = fmt.Sscan(after, &kib)
		sum += kib
	}
	return sum >> 10
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestGigabyteLeavesMemoryFlat(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.HandleFunc("GET /large/{bits}", func(w http.ResponseWriter, r *http.Request) {
		var bits int
		_, _ = fmt.Sscan(r.PathValue("bits"), &bits)
		_, _ = io.CopyN(w, zeros{}, 1<<bits)
	})
	s.HandleFunc("PUT /large", func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(sha256.New(), r.Body)
		_, _ = fmt.Fprint(w, n)
	})
	b := startBed(t, s.secret()+s.grant("all", "/**", `methods = ["GET", "PUT"]`))
	in := enter(t, b, testbed.Agent)
	download := func(bits int, headers ...string) {
		if n, err := io.Copy(io.Discard, in.stream(fmt.Sprint(s.URL, "/large/", bits), headers...)); n != 1<<bits || err != nil {
			t.Fatalf("%d bytes, %v", n, err)
		}
	}
	download(20)
	before := peakMemory(b, in)
	download(30)
	download(28, "X-Api-Key: "+placeholder)
	res, err := in.open("PUT", s.URL+"/large", io.LimitReader(zeros{}, 1<<28))
	b.Must(err)
	defer res.Body.Close()
	size, _ := io.ReadAll(res.Body)
	after := peakMemory(b, in)
	t.Logf("peak memory: %d MiB after 1 MiB, %d MiB after 1.5 GiB", before, after)
	if string(size) != fmt.Sprint(1<<28) || after > before+16 {
		t.Fatalf("it sent %s bytes", size)
	}
}
