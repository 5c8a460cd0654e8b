// Package authority is the certificate authority of one sandbox. Whoever starts the sandbox makes it, and it is never stored.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	lifetime = 365 * 24 * time.Hour
	maxKept  = 256 // certificates
)

// New makes an authority. It returns its certificate, for the sandbox, and that with its key, for the proxy. Both are PEM.
func New() (certificate, withKey string, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", "", err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Countersign sandbox " + rand.Text()[:8]}, NotBefore: now.Add(-24 * time.Hour), NotAfter: now.Add(lifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return "", "", err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	certificate = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}))
	return certificate, certificate + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})), err
}

// Authority signs a certificate for any host.
type Authority struct {
	root tls.Certificate
	key  *ecdsa.PrivateKey // of all that it signs

	mu     sync.Mutex
	signed map[string]*tls.Certificate
}

// Parse reads what New made for the proxy.
func Parse(withKey string) (*Authority, error) {
	root, err := tls.X509KeyPair([]byte(withKey), []byte(withKey))
	if err != nil {
		return nil, errors.New("the authority is not a certificate with its key")
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &Authority{root: root, key: key, signed: map[string]*tls.Certificate{}}, err
}

// Certificate returns a certificate for a name or an address.
func (a *Authority) Certificate(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if c := a.signed[host]; c != nil {
		return c, nil
	}
	root := a.root.Leaf
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Countersign"}}, NotBefore: root.NotBefore, NotAfter: root.NotAfter,
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, root, a.key.Public(), a.root.PrivateKey)
	if err != nil {
		return nil, err
	}
	if len(a.signed) == maxKept {
		clear(a.signed)
	}
	a.signed[host] = &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: a.key}
	return a.signed[host], nil
}
