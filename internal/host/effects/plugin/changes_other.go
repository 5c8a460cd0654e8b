//go:build !linux

package plugin

// changes are Linux's, as plugins are.
type changes struct{}

func newChanges() *changes     { return nil }
func (*changes) add(string)    {}
func (*changes) isQuiet() bool { return false }
func (*changes) close()        {}
