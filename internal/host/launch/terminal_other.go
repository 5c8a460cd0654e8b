//go:build !linux

package launch

// discardInput has nothing to do where there is no sandbox.
func discardInput(int) {}
