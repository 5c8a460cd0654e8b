// Package inside sets a sandbox up so that the programs in it use the proxy unchanged.
package inside

import (
	"fmt"
	"maps"
	"strings"

	"countersign/internal/request/attach"
	"countersign/internal/worker/proxy/authority"
	"countersign/internal/worker/sandbox"
)

const (
	// port lies above those that the kernel hands out.
	port  = 61128
	roots = "/etc/ssl/certs/ca-certificates.crt"
)

var (
	proxyVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "grpc_proxy"}
	trustVariables = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "npm_config_cafile",
		"REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "DENO_CERT", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	}
)

// Connect adds to a spec a socket for the proxy, trust in a new authority, and the
// placeholders. A variable that is set already stays. It returns the authority, for the proxy.
func Connect(spec *sandbox.Spec, n attach.Network) (withKey string, err error) {
	certificate, withKey, err := authority.New()
	if err != nil {
		return "", err
	}
	spec.Port = port
	texts := map[string]string{roots: certificate + n.Roots, "/etc/gitconfig": gitConfig(n.Secrets)}
	maps.Copy(texts, spec.Texts)
	spec.Texts = texts

	for _, name := range proxyVariables {
		spec.DefaultEnv(fmt.Sprintf("%s=http://127.0.0.1:%d", name, port))
	}
	for _, name := range trustVariables {
		spec.DefaultEnv(name + "=" + roots)
	}
	direct := strings.Join(n.Direct, ",")
	spec.DefaultEnv("NO_PROXY="+direct, "no_proxy="+direct, "NODE_USE_ENV_PROXY=1")
	for _, s := range n.Secrets {
		if s.Env != "" {
			spec.DefaultEnv(s.Env + "=" + attach.Placeholder(s.Name))
		}
	}
	return withKey, nil
}

// gitConfig has git answer an origin that asks for a password with that origin's placeholder, and reach it over HTTPS in place of SSH.
func gitConfig(secrets []attach.Secret) string {
	var config strings.Builder
	config.WriteString("[safe]\n\tdirectory = *\n") // Files of other accounts all seem to be nobody's.
	for _, s := range secrets {
		for _, origin := range s.Origins {
			fmt.Fprintf(&config, "[credential %q]\n\thelper = \"!f() { echo username=x-access-token; echo password=%s; }; f\"\n", origin, attach.Placeholder(s.Name))
			if host, ok := strings.CutPrefix(origin, "https://"); ok && !strings.Contains(host, ":") {
				fmt.Fprintf(&config, "[url %q]\n\tinsteadOf = git@%s:\n\tinsteadOf = ssh://git@%[2]s/\n", origin+"/", host)
			}
		}
	}
	return config.String()
}
