package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"

	"countersign/internal/request/attach"
	"countersign/internal/request/reasons"
	"countersign/internal/worker"
	"countersign/internal/worker/proxy/authority"
	"countersign/test/testbed"
)

const (
	apiKey       = "sk-real-5d1c9e07b3a84f62"
	proxyClients = 32
)

// route is one way to a site, with the key that a client has there.
type route struct {
	transport *http.Transport
	url, key  string
	query     string
}

// get fetches so many bytes.
func (r route) get(size int64) error {
	request, _ := http.NewRequest(http.MethodGet, fmt.Sprint(r.url, "/", size, r.query), nil) // The URL is sound.
	request.Header.Set("X-Api-Key", r.key)
	response, err := r.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	got, err := io.Copy(io.Discard, response.Body)
	if err == nil && (got != size || response.StatusCode != http.StatusOK) {
		err = fmt.Errorf("%s with %d bytes: %s", response.Status, got, response.Header.Get("Countersign-Reason"))
	}
	return err
}

func (r route) job(b *testbed.Bed, size int64) func() { return func() { b.Must(r.get(size)) } }

// load has many clients fetch 1 KiB again and again.
func (r route) load(b *testbed.Bed) func(context.Context) int64 {
	return func(ctx context.Context) int64 {
		var fetched atomic.Int64
		var all sync.WaitGroup
		failures := make([]error, proxyClients)
		for i := range failures {
			all.Go(func() {
				for ; ctx.Err() == nil && failures[i] == nil; fetched.Add(1) {
					failures[i] = r.get(1 << 10)
				}
			})
		}
		all.Wait()
		b.Must(errors.Join(failures...))
		return fetched.Load()
	}
}

// startSite starts a site, a bare proxy in front of it, and a confined agent that may use the site's key.
func startSite(t testbed.T) (b *testbed.Bed, direct, bare, governed route) {
	b = unlimitedBed(t, "")
	b.Edit(b.Policy, "[subject.support]\n", "[subject.support]\nbytes_per_day = \"100GiB\"\n")
	root, withKey, err := authority.New()
	b.Must(err)
	program, pem := buildHelper(b, "site"), b.Write("site.pem", withKey, testbed.Admin, 0o600)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(root))
	start := func(args ...string) route {
		printed := b.Background(exec.Command(program, args...))
		b.Eventually("the site listens", func() bool { return strings.HasSuffix(printed(), "\n") })
		return route{&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: proxyClients, DisableCompression: true}, strings.TrimSpace(printed()), apiKey, ""}
	}
	direct = start(pem)
	bare = start(pem, direct.url)

	b.Edit(b.Config, "", fmt.Sprintf("ca_file = %q\n", b.WriteFile("etc/roots.pem", root, 0o644)))
	b.AppendTo(b.Policy, fmt.Sprintf("[secret.api]\norigins = [%q]\nheader = \"X-Api-Key\"\nenv = \"API_KEY\"\n", direct.url)+
		grant("secret.use", `resource = "api"`)+grant("net.connect", fmt.Sprintf("resource = %q\nmax_response = \"2GiB\"", direct.url+"/*")))
	set := b.Command(testbed.Broker, "broker", "secret", "set", "vault:api")
	set.Stdin = strings.NewReader(apiKey)
	b.Finish(set).Want(0)
	b.Start()
	agent := b.Confine(func(argv ...string) *exec.Cmd { return atHome(b, "run", argv...) })
	return b, direct, bare, route{agent.Transport, direct.url, attach.Placeholder("api"), ""}
}

// measureProxy times a small GET on a warm connection, from one client and from many.
func measureProxy(t testbed.T, runs int) []figure {
	b, direct, bare, governed := startSite(t)
	runs *= 4
	ms := inTurn(runs, direct.job(b, 1<<10), governed.job(b, 1<<10), bare.job(b, 1<<10), syncedInsert(b))
	counts, rates := ratesInTurn(direct.load(b), governed.load(b))
	wantLogged(b, reasons.Allowed, warmUps+runs+int(counts[1]))
	return []figure{
		{Name: "a direct GET of 1 KiB", Value: ms[0], Unit: "ms"},
		{Name: "through a bare proxy", Value: ms[2], Unit: "ms"},
		{Name: "through ours, with a key", Value: ms[1], Unit: "ms"},
		{Name: "one synced insert", Value: ms[3], Unit: "ms"},
		{Name: "ours / direct", Value: ms[1] / ms[0], Unit: "times", Target: 5},
		{Name: "ours less one sync / direct", Value: (ms[1] - ms[3]) / ms[0], Unit: "times", Target: 3.5},
		{Name: "32 clients, direct", Value: rates[0], Unit: "a second"},
		{Name: "32 clients, through ours", Value: rates[1], Unit: "a second"},
		{Name: "ours / direct", Value: 100 * rates[1] / rates[0], Unit: "%", Least: 15},
	}
}

// measureDownload times 1 GB that is scrubbed of the key on its way, and compares the worker's peak memory with that after 10 MB.
func measureDownload(t testbed.T, _ int) []figure {
	const gigabyte = 1_000_000_000
	b, _, bare, governed := startSite(t)
	governed.job(b, gigabyte/100)()
	small := peakMB(b.Worker(worker.Egress))
	download := func(r route) func(context.Context) int64 {
		return func(context.Context) int64 {
			r.job(b, gigabyte)()
			return gigabyte / 1e6
		}
	}
	dense := governed
	dense.query = "?dense"
	_, rates := ratesInTurn(download(bare), download(governed), download(dense))
	return []figure{
		{Name: "1 GB through a bare proxy", Value: rates[0], Unit: "MB/s"},
		{Name: "1 GB through ours, scrubbed", Value: rates[1], Unit: "MB/s"},
		{Name: "ours / bare", Value: 100 * rates[1] / rates[0], Unit: "%", Least: 70},
		{Name: "the same in base64, the slowest to scrub", Value: 100 * rates[2] / rates[0], Unit: "%"},
		{Name: "worker's peak after 1 GB / after 10 MB", Value: peakMB(b.Worker(worker.Egress)) / small, Unit: "times", Target: 1.5},
	}
}
