package ledger

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
)

// The URLs are only parsed.
func TestDatabaseWhoseCertificateIsNotCheckedIsNoticed(t *testing.T) {
	t.Setenv("HOME", t.TempDir()) // It may hold a root.crt.
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	must(t, err)
	root := filepath.Join(t.TempDir(), "root.pem")
	must(t, os.WriteFile(root, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	for url, want := range map[string]bool{
		"postgres://u@db.invalid/x?sslmode=disable":                       true,
		"postgres://u@db.invalid/x?sslmode=require":                       true,
		"postgres://u@db.invalid/x?sslmode=verify-ca":                     true,
		"postgres://u@127.0.0.1,db.invalid/x?sslmode=require":             true,
		"host=db.invalid sslmode=disable":                                 true,
		"postgres://u@db.invalid/x?sslmode=verify-full":                   false,
		"postgres://u@db.invalid/x?sslmode=verify-ca&sslrootcert=" + root: false,
		"postgres://u@db.invalid/x?sslmode=require&sslrootcert=" + root:   false,
		"postgres://u@127.0.0.1/x?sslmode=disable":                        false,
		"postgres://u@localhost/x?sslmode=require":                        false,
		"postgres:///x?host=/var/run/postgresql":                          false,
	} {
		if Unverified(url) != want {
			t.Errorf("%s: want %v", url, want)
		}
	}
}
