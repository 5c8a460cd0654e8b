//go:build linux

// Package agents tests the proxy and countersign-run from the built programs, with real clients and real agent hosts.
package agents

import (
	"os"
	"testing"

	"countersign/test/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }
