//go:build linux

package agents

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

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

// controlPlane starts Kubernetes' API server, which has no node, and returns a way to run kubectl.
func controlPlane(b *testbed.Bed, prefix string) (kubectl func(args string) testbed.Result) {
	bin := installed(b, "kubernetes", prefix) + "/bin/"
	shell(b, "cluster", "openssl genrsa -out key.pem 2048; echo dummy,admin,admin,system:masters >tokens.csv; chown -R "+fmt.Sprint(testbed.Stranger)+" .")
	b.Background(b.Command(testbed.Stranger, bin+"etcd", "--data-dir", "cluster/etcd", "--listen-client-urls", "http://127.0.0.1:2379", "--advertise-client-urls", "http://127.0.0.1:2379"))
	said := b.Background(b.Command(testbed.Stranger, bin+"kube-apiserver", strings.Fields(`--etcd-servers http://127.0.0.1:2379 --cert-dir cluster
		--bind-address 127.0.0.1 --advertise-address 192.0.2.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24
		--token-auth-file cluster/tokens.csv --service-account-issuer https://kubernetes.default.svc.cluster.local
		--service-account-key-file cluster/key.pem --service-account-signing-key-file cluster/key.pem`)...))
	kubectl = func(args string) testbed.Result {
		const reach = "--server https://127.0.0.1:6443 --insecure-skip-tls-verify --token dummy --cache-dir cluster/cache "
		return b.Run(testbed.Stranger, bin+"kubectl", strings.Fields(reach+args)...)
	}
	for deadline := time.Now().Add(3 * time.Minute); kubectl("get --raw /readyz").Exit != 0; time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			b.T.Fatalf("%s", said())
		}
	}
	return kubectl
}

func TestKubernetesPodWorksAsFarAsItCanBeRunHere(t *testing.T) {
	t.Parallel()
	prefix := os.Getenv("COUNTERSIGN_KUBERNETES")
	if prefix == "" {
		t.Skip("set COUNTERSIGN_KUBERNETES to a folder whose bin has etcd, kube-apiserver and kubectl, as .ci/run does")
	}
	testbed.Isolated(t, func() {
		b := newBed(t, "")
		source, err := os.ReadFile("../../packaging/kubernetes.yaml")
		b.Must(err)
		kubectl := controlPlane(b, prefix)
		kubectl("create namespace shop").Want(0)
		kubectl("apply --namespace shop --validate=strict --filename "+b.Write("kubernetes.yaml", string(source), testbed.Admin, 0o644)).Want(0, "statefulset.apps/countersign created")
		token := func(account, audience string) string {
			kubectl("create serviceaccount --namespace shop " + account)
			return strings.TrimSpace(kubectl("create token --namespace shop --audience " + audience + " " + account).Want(0).Stdout)
		}

		var m manifest
		for decoder := yaml.NewDecoder(strings.NewReader(string(source))); err == nil; {
			err = decoder.Decode(&m)
		}
		database, err := b.Postgres().Database()
		b.Must(err)
		m.Data["broker.toml"] += fmt.Sprintf("base_url = %q\n", b.Stripe.URL)
		for name, text := range m.Data {
			b.Write("volumes/given-config/"+name, text, testbed.Admin, 0o644)
		}
		for name, text := range map[string]string{"database": database, "stripe-key": simulator.StripeKey, "cluster-keys": kubectl("get --raw /openid/v1/jwks").Want(0).Stdout} {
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
		h.do(token("agent", "api"), submit, refund("1.00")).want(401)
		h.do(token("neighbour", "countersign"), submit, refund("2.00")).want(401)
		h.do(token("agent", "countersign"), submit, refund("10.00")).want(200, "confirmed")
		h.wantRefunded(1000)
	})
}
