// Site is an HTTPS server that wants a key, or with a second argument a bare proxy that ends TLS in front of one.
// Its first argument is a file with an authority's certificate and key. It prints its address.
package main

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"strings"

	"countersign/internal/worker/proxy/authority"
)

var noise, dense = make([]byte, 1<<20), []byte(nil)

// serve answers /N with N random bytes, as an archive has, and /N?dense with that many in base64.
func serve(w http.ResponseWriter, r *http.Request) {
	left, err := strconv.Atoi(r.URL.Path[1:])
	if err != nil || !strings.HasPrefix(r.Header.Get("X-Api-Key"), "sk-real-") {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	text := noise
	if r.URL.RawQuery == "dense" {
		text = dense
	}
	w.Header().Set("Content-Length", r.URL.Path[1:])
	for ; left > 0 && err == nil; left -= len(text) {
		_, err = w.Write(text[:min(left, len(text))])
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	must(rand.Read(noise))
	dense = base64.StdEncoding.AppendEncode(nil, noise)
	pem := must(os.ReadFile(os.Args[1]))
	own := must(must(authority.Parse(string(pem))).Certificate("127.0.0.1"))
	var handler http.Handler = http.HandlerFunc(serve)
	if len(os.Args) > 2 {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(pem)
		proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(os.Args[2])))
		proxy.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
		handler = proxy
	}
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{*own}}))
	fmt.Printf("https://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, handler))
}
