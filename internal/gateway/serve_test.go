package gateway

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"math/big"
	"os"
	"path/filepath"
	"testing"
)

func TestARenewedCertificateIsTakenUpAndABrokenOneIsNot(t *testing.T) {
	file := filepath.Join(t.TempDir(), "both.pem")
	issue := func(serial int64) {
		public, private, noKey := ed25519.GenerateKey(nil)
		template := &x509.Certificate{SerialNumber: big.NewInt(serial)}
		certificate, noCertificate := x509.CreateCertificate(rand.Reader, template, template, public, private)
		key, badKey := x509.MarshalPKCS8PrivateKey(private)
		text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
		if err := errors.Join(noKey, noCertificate, badKey, os.WriteFile(file, text, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	issue(1)
	c, err := LoadCertificate(file, file)
	if err != nil {
		t.Fatal(err)
	}
	wantAMinuteLater := func(serial int64) {
		t.Helper()
		c.readAt = c.readAt.Add(-rereadAfter)
		if served, err := c.current(nil); err != nil || served.Leaf.SerialNumber.Int64() != serial {
			t.Errorf("certificate %d is not served: %v", serial, err)
		}
	}
	issue(2)
	wantAMinuteLater(2)
	if err := os.Truncate(file, 100); err != nil {
		t.Fatal(err)
	}
	wantAMinuteLater(2)
}
