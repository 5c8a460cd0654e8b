package config

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
)

// Roots returns the certificates of ca_file in PEM, or nil. The file may hold a key too, which a sandbox must not be shown.
func (c *Config) Roots() (roots []byte, err error) {
	if c.CAFile == "" {
		return nil, nil
	}
	text, err := os.ReadFile(c.CAFile)
	if err != nil {
		return nil, fmt.Errorf("%s: ca_file: %w", c.Path, err)
	}
	for block, rest := pem.Decode(bytes.TrimPrefix(text, []byte("\ufeff"))); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			roots = append(roots, pem.EncodeToMemory(block)...)
		}
	}
	if roots == nil {
		return nil, fmt.Errorf("%s: ca_file: %s holds no certificate in PEM; convert one in DER with 'openssl x509 -inform der'", c.Path, c.CAFile)
	}
	return roots, nil
}
