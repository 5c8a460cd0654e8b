package plugin

import (
	"bytes"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/tools"
)

// Known is a pin as the ledger holds it now, with its digests. Calls share it, so nothing may change it.
type Known struct {
	*Pin
	Fact string // the Digest of its terms

	offers string // the DigestOf its tools
	text   []byte
}

// knownIn returns a plugin, or nil. A pin can be hundreds of kilobytes, and each call reads it three times, so the same text is decoded once.
func (h *Host) knownIn(tx *ledger.ReadTx, name string) *Known {
	text, found := Pins.Text(tx, name)
	if !found {
		h.known.Delete(name)
		return nil
	}
	last, _ := h.known.Load(name)
	// guard "plugins: a changed pin is decoded again"
	if k, ok := last.(*Known); ok && bytes.Equal(k.text, text) {
		return k
	}
	pin := Pins.Decode(tx, text)
	if pin == nil {
		return nil
	}
	k := &Known{Pin: pin, Fact: pin.Digest(), offers: tools.DigestOf(pin.Tools), text: text}
	h.known.Store(name, k)
	return k
}

// know is knownIn, now. Where there is no ledger yet, no plugin is installed.
func (h *Host) know(name string) (k *Known, err error) {
	if h.ledger == nil {
		return nil, nil
	}
	err = h.ledger.Read(func(tx *ledger.ReadTx) error {
		k = h.knownIn(tx, name)
		return nil
	})
	return k, err
}

// lookup returns a plugin, or nil.
func (h *Host) lookup(name string) (*Pin, error) {
	k, err := h.know(name)
	if k == nil {
		return nil, err
	}
	return k.Pin, nil
}

// Enabled returns a plugin that may be called, or says why there is none.
func (h *Host) Enabled(name string) (*Known, error) {
	pin, err := h.know(name)
	switch {
	case err != nil:
		return nil, err
	case pin == nil:
		return nil, errNotInstalled
	case pin.Disabled != "":
		return nil, disabled(pin.Disabled)
	}
	return pin, nil
}

var errNotInstalled = effect.Refuse(reasons.NotInstalled, "there is no such plugin; ask for plugin.install")

func disabled(why string) error {
	return effect.Refuse(reasons.PluginDisabled, "the plugin is disabled (%s) until a person approves plugin.enable or plugin.update", why)
}
