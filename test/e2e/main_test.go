// Package e2e tests the built programs, under separate accounts, against simulated providers.
package e2e

import (
	"os"
	"testing"

	"countersign/test/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }
