package plugin

import "fmt"

// NotInstalled returns the error for an administrator who names a plugin that has no pin.
func NotInstalled(name string) error {
	return fmt.Errorf("there is no plugin %.70q; 'countersign-broker plugin list' shows those that are installed", name)
}
