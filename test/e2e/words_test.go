package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"countersign/internal/request/operator"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

func TestOnlyAReadBackIsCalledConfirmed(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	defer site.Close()
	b := testbed.New(t, testbed.People+testbed.Refunds+"[records.order]\nsource = \"orders.csv\"\nkey = \"id\"\n"+
		netGrant("site", "net.connect", site.URL+"/*", netUnattended+`methods = ["PUT"]`)+
		netGrant("allow", "host.use", "Search", netUnattended)+netGrant("ask", "host.use", "Post", netUnattended+"ask = true")+
		netGrant("orders", "record.read", "order/*", "")+netGrant("schedules", "schedule.list", "**", ""))
	b.Write("etc/orders.csv", "id\n1\n", testbed.Broker, 0o600)
	b.Start()
	for command, says := range map[string]string{
		"net.connect --method PUT --url " + site.URL + "/x": "done (unconfirmed): the server answered the PUT with HTTP 500 Internal Server Error",
		"host.use --tool Search --input {}":                 "done (unconfirmed): the host may use the tool",
		"host.use --tool Post --input {}":                   "done (unconfirmed): the host must ask its user",
		"record.read --resource order/1":                    "done (confirmed): the record was read",
		"schedule.list":                                     "done (confirmed): your schedules were read",
	} {
		id, _, _ := strings.Cut(b.Run(testbed.Agent, "request", strings.Fields(command)...).Want(0, says).Stdout, " ")
		b.Run(testbed.Agent, "request", "status", id).Want(0, says)
	}
	b.Run(testbed.Stranger, "verify", "report", b.Export(), "--key", b.Public+"/broker.pub").Want(0, "2 confirmed, 3 unconfirmed")

	refund := strings.Fields("stripe.refund --charge ch_1 --amount 5 --currency USD")
	b.Run(testbed.Agent, "request", refund...).Want(0, "done (confirmed): ")
	b.Run(testbed.Agent, "request", refund...).Want(0, "done (confirmed), repeat: ", "--key")
	wantRefunded(b, "", 500)
	b.Run(testbed.Agent, "request", append(refund, "--key", "second")...).Want(0, "done (confirmed): ")
	wantRefunded(b, "", 1000)
}

func TestLostGETFailsAndCanBeMadeAgain(t *testing.T) {
	t.Parallel()
	var healed atomic.Bool
	arrived := make(chan struct{}, 1)
	site := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		switch {
		case healed.Load():
		case r.URL.Path == "/hangs-up":
			panic(http.ErrAbortHandler)
		default:
			arrived <- struct{}{}
			<-r.Context().Done()
		}
	}))
	t.Cleanup(site.Close)
	b := testbed.Start(t, testbed.People+netGrant("site", "net.connect", site.URL+"/*", netUnattended+`timeout = "10m"`))
	get := func(path string) testbed.Result { return b.Request("net.connect", "--url", site.URL+path) }
	get("/hangs-up").Want(6, "no_reply")
	b.Request("list").Want(0, "it was tried, and failed")

	crashed := make(chan testbed.Result, 1)
	go func() { crashed <- get("/silent") }()
	<-arrived
	b.Stop(syscall.SIGKILL)
	<-crashed
	b.Start()
	awaitOutcome(b, b.Records(audit.Claim)[1].Request, client.Failed)

	healed.Store(true)
	get("/hangs-up").Want(0, `"status":200`)
	get("/silent").Want(0, `"status":200`)
}

func TestLargePolicyChangeIsCutInItsSummaryAndWholeInItsPreview(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+adminBySecond+testbed.Refunds)
	var more strings.Builder
	for i := range 100 {
		more.WriteString(netGrant(fmt.Sprint("site-", i), "net.connect", fmt.Sprintf("https://site%d.example/", i), netUnattended))
	}
	b.Edit(b.Policy, testbed.Refunds, testbed.Refunds+more.String())
	var item operator.Item
	b.Run(testbed.Operator2, "approve", "show", requestedPolicy(b), "--json").Want(0).Decode(&item)
	if len(item.Summary) > 1100 || !strings.Contains(item.Summary, "[cut: ") || strings.Count(fmt.Sprint(item.Preview), "grant site-") != 100 {
		t.Fatalf("%s\n%s", item.Summary, item.Preview)
	}
}

func TestUnknownOutcomeSaysWhetherARepeatIsSafe(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		calls.Add(1)
		panic(http.ErrAbortHandler)
	}))
	t.Cleanup(site.Close)
	b := testbed.Start(t, testbed.People+netGrant("site", "net.connect", site.URL+"/*", netUnattended+`methods = ["DELETE"]`))
	remove := []string{"net.connect", "--method", "DELETE", "--url", site.URL + "/x"}
	b.Request(remove...).Want(7, "do not repeat it, since")
	for range 2 {
		b.Request(append(remove, "--key", "k")...).Want(7, "do not repeat it with a new key")
	}
	if calls.Load() != 2 {
		t.Fatalf("the server got %d calls", calls.Load())
	}
}
