package main

import (
	"testing"

	"countersign/tools/manual"
)

func TestManualIsCurrent(t *testing.T) { manual.Check(t, newRoot()) }
