package approval_test

import (
	"testing"

	"countersign/test/brokertest"
)

func TestMain(m *testing.M) { brokertest.Main(m) }
