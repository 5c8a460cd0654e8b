//go:build linux

package agents

import (
	"bytes"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"strings"

	"countersign/test/testbed"
)

// shell runs a script as root, in a folder below the bed's, and returns what it prints.
func shell(b *testbed.Bed, dir, script string) string {
	b.T.Helper()
	cmd := b.Command(testbed.Admin, "/bin/sh", "-ec", fmt.Sprintf("mkdir -p %s; cd %[1]s\n%s", dir, script))
	cmd.Env = append(cmd.Env, "GIT_CONFIG_PARAMETERS='user.name=author' 'user.email=author@shop.example' 'init.defaultBranch=main' 'safe.directory=*'")
	return strings.TrimSpace(b.Finish(cmd).Want(0).Stdout)
}

// forge is git's own server, with one repository.
type forge struct {
	bed *testbed.Bed
}

// newForge serves a repository of these files at /shop/cart.git of a host, which may be "". A push needs the password, unless that is "".
func newForge(b *testbed.Bed, s *site, host, password string, files map[string]string) forge {
	for name, content := range files {
		b.Write("seed/"+name, content, testbed.Admin, 0o644)
	}
	shell(b, "seed", `git init -q; git add .; git commit -qm first; git branch old; git clone -q --bare . ../forge/shop/cart.git
		git -C ../forge/shop/cart.git config receive.advertisePushOptions true`)
	backend := &cgi.Handler{Path: "/usr/bin/git", Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + b.Dir + "/forge", "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=bot"}}
	s.HandleFunc(host+"/shop/", func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); strings.Contains(r.RequestURI, "receive-pack") && given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="forge"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body) // CGI needs a length.
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		backend.ServeHTTP(w, r)
	})
	return forge{b}
}

func (f forge) git(args string) string { return shell(f.bed, "forge/shop/cart.git", "git "+args) }

// wantRefs checks every ref, each as its name and the subject of its commit.
func (f forge) wantRefs(want string) {
	f.bed.T.Helper()
	if got := strings.ReplaceAll(f.git("for-each-ref --format='%(refname:short)=%(subject)'"), "\n", " "); got != want {
		f.bed.T.Fatalf("the forge has %q, want %q", got, want)
	}
}

// servePackage makes a site a registry of npm's at an origin, with the package @shop/tax.
func servePackage(b *testbed.Bed, s *site, host, origin string) {
	b.Write("tax/package/package.json", `{"name": "@shop/tax", "version": "1.0.0"}`, testbed.Admin, 0o644)
	b.Write("tax/package/index.js", "exports.rate = 20\n", testbed.Admin, 0o644)
	shell(b, "tax", "tar czf tax.tgz package")
	archive, err := os.ReadFile(b.Dir + "/tax/tax.tgz")
	b.Must(err)
	sum := sha512.Sum512(archive)
	s.HandleFunc(host+"/@shop%2Ftax", func(w http.ResponseWriter, _ *http.Request) {
		dist := object{"tarball": origin + "/@shop/tax/-/tax-1.0.0.tgz", "integrity": "sha512-" + base64.StdEncoding.EncodeToString(sum[:])}
		_ = json.NewEncoder(w).Encode(object{
			"name": "@shop/tax", "dist-tags": object{"latest": "1.0.0"}, "versions": object{"1.0.0": object{"name": "@shop/tax", "version": "1.0.0", "dist": dist}},
		})
	})
	s.HandleFunc(host+"/@shop/tax/-/tax-1.0.0.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) })
}

type object = map[string]any
