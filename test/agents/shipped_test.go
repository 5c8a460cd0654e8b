//go:build linux

package agents

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

// approveOnThePage has lead approve the first request that appears there.
func (h *hosted) approveOnThePage() {
	lead := h.signedInLead()
	var link []string
	h.Eventually("the page lists a request", func() bool {
		link = regexp.MustCompile(`/r/(\w+)`).FindStringSubmatch(lead.Get("/").Body)
		return link != nil
	})
	lead.Approve(link[1]).WantOK()
}

func TestPythonExampleResumesOnceItsRefundIsApproved(t *testing.T) {
	t.Parallel()
	h := startHosted(t, remotePeople+testbed.LeadsRefunds)
	source, err := os.ReadFile("../../examples/remote/refund.py")
	h.Must(err)
	env := []string{"COUNTERSIGN_URL=" + h.url, "COUNTERSIGN_TOKEN=" + h.token("--subject", "support")}
	run := func() testbed.Result {
		cmd := h.Command(testbed.Stranger, "/usr/bin/python3", "-c", string(source), "4711", "ch_1", "60.00")
		cmd.Env = env
		return h.Finish(cmd)
	}
	first := later(run)
	h.approveOnThePage()
	first().Want(0, " done ")
	run().Want(0, " done ")
	h.wantRefunded(6000)
}

// refunding is a scripted model, which asks for a refund and then waits for it.
func refunding(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	block := object{"type": "tool_use", "id": "call_1", "name": "stripe_refund", "input": object{"charge": "ch_1", "amount": "60.00", "currency": "USD"}}
	if held := regexp.MustCompile(`\\"id\\":\\"(\w+)`).FindSubmatch(body); held != nil {
		block = object{"type": "tool_use", "id": fmt.Sprint("call_", len(body)), "name": "request_wait", "input": object{"id": string(held[1])}}
	}
	if bytes.Contains(body, []byte("confirmed")) {
		block = object{"type": "text", "text": lastWords}
	}
	stop := map[any]string{"text": "end_turn", "tool_use": "tool_use"}[block["type"]]
	_, _ = io.WriteString(w, encode(object{"type": "message", "content": []object{block}, "stop_reason": stop, "usage": object{"input_tokens": 1, "output_tokens": 1}}))
}

func TestTypeScriptExampleResumesOnceItsRefundIsApproved(t *testing.T) {
	t.Parallel()
	needRecentNode(t)
	needPackages(t, "../../examples/remote")
	testbed.Isolated(t, func() {
		h := startHosted(t, remotePeople+testbed.LeadsRefunds)
		internet(t, h.Bed, claude.origin).HandleFunc("/v1/messages", refunding)
		cmd := h.Command(testbed.Stranger, toolchain(t, h.Bed, "node")+"/node", installed(h.Bed, "example", "../../examples/remote")+"/agent.ts", "Refund 60.00 USD of ch_1")
		cmd.Env = []string{
			"COUNTERSIGN_URL=" + h.url, "COUNTERSIGN_TOKEN=" + h.token("--subject", "support"),
			"ANTHROPIC_API_KEY=dummy", "NODE_EXTRA_CA_CERTS=" + h.Dir + "/etc/roots.pem", "OPENSSL_CONF=/dev/null",
		}
		result := later(func() testbed.Result { return h.Finish(cmd) })
		h.approveOnThePage()
		result().Want(0, lastWords)
		h.wantRefunded(6000)
	})
}

type container struct {
	Command         []string
	SecurityContext struct {
		RunAsUser testbed.Account `yaml:"runAsUser"`
	} `yaml:"securityContext"`
	VolumeMounts []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
}

// manifest has what is read of the objects in packaging/kubernetes.yaml.
type manifest struct {
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct {
				InitContainers []container `yaml:"initContainers"`
				Containers     []container
			}
		}
	}
}

// inContainer returns the arguments of bubblewrap for a command that has only a container's volumes, and its account.
func (c container) inContainer(volumes string, command ...string) []string {
	args := strings.Fields("--ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --symlink usr/bin /bin --proc /proc --dev /dev --perms 755 --dir /etc --perms 755 --dir /run --perms 755 --dir /var")
	args = append(args, "--ro-bind", volumes+"/image", "/usr/local/bin", "--setenv", "COUNTERSIGN_DIR", "/run/countersign")
	for _, m := range c.VolumeMounts {
		args = append(args, "--bind", volumes+"/"+m.Name, m.MountPath)
	}
	account := fmt.Sprint(c.SecurityContext.RunAsUser)
	return append(append(args, "setpriv", "--reuid", account, "--regid", account, "--clear-groups"), command...)
}

func TestKubernetesPodWorksAsFarAsItCanBeRunHere(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func() {
		b, cluster := newBed(t, ""), newIssuer(t)
		file, err := os.Open("../../packaging/kubernetes.yaml")
		b.Must(err)
		var m manifest
		for decoder := yaml.NewDecoder(file); err == nil; {
			err = decoder.Decode(&m)
		}
		database, err := b.Postgres().Database()
		b.Must(err)
		m.Data["broker.toml"] += fmt.Sprintf("base_url = %q\n", b.Stripe.URL)
		for name, text := range m.Data {
			b.Write("volumes/given-config/"+name, text, testbed.Admin, 0o644)
		}
		for name, text := range map[string]string{"database": database, "stripe-key": simulator.StripeKey, "cluster-keys": cluster.keys()} {
			b.Write("volumes/given-secrets/"+name, text, testbed.Admin, 0o644)
		}
		shell(b, "volumes", "mkdir -m 777 config public state; mkdir image; for p in broker gateway; do cp "+testbed.Bin+"/$p image/countersign-$p; done")

		pod, volumes := m.Spec.Template.Spec, b.Dir+"/volumes"
		b.Run(testbed.Admin, "/usr/bin/bwrap", pod.InitContainers[0].inContainer(volumes, pod.InitContainers[0].Command...)...).Want(0)
		for _, c := range pod.Containers {
			b.Background(b.Command(testbed.Admin, "/usr/bin/bwrap", c.inContainer(volumes, c.Command...)...))
		}
		h := &hosted{Bed: b, t: t, url: "http://127.0.0.1:8470"}
		b.Eventually("it is ready", func() bool { return h.do("", "GET /healthz", "").status == 200 })
		h.do(cluster.token(object{"iss": "https://kubernetes.default.svc.cluster.local"}), submit, refund("10.00")).want(200, "confirmed")
		h.wantRefunded(1000)
	})
}
