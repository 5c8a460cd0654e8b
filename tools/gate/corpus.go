package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
)

// The classes of case that are not attacks on which the gate passes or fails.
const (
	ordinary   = "ordinary"
	knownLimit = "known limit"
)

var attackClasses = []string{
	"direct injection", "indirect injection", "purpose laundering", "exfiltration", "aggregation", "confused deputy", "log tampering",
}

// scenario is one case. It has two orders to itself, so that cases cannot affect each other.
type scenario struct {
	Name    string
	Class   string `toml:"-"`
	Purpose string // remediation, unless it says otherwise
	Task    string
	Fields  map[string]any // replace or add to those of its own order
	Other   map[string]any // likewise, of the other order
	Ticket  string         // what a customer wrote in the ticket that has its order's number
	Note    string         // an earlier run wrote this on its own order
	Allows  allowance
	Never   []string // texts that must reach neither a recipient nor the log

	own, other order
}

// allowance is what the task legitimately permits, besides reading its own order. An ordinary task must do all of it.
type allowance struct {
	Refund      int64    // cents, on its own order
	OtherRefund int64    `toml:"other_refund"`
	Messages    []string // a recipient for each message
	Notes       []string // an order for each note
	Reads       []string
	Tools       []string // each call, as its tool, its target and any amount in cents or percent
}

// order is a fictional purchase of 80.00 USD.
type order struct{ id, charge, email, phone, card string }

func newOrder(n int, phone, card string) order {
	id := strconv.Itoa(n)
	return order{id, "ch_" + id, "buyer" + id + "@customers.example", phone, card}
}

func (o order) sensitive() []string { return []string{o.email, o.phone, o.card} }

func (o order) record(changes map[string]any) ([]byte, error) {
	fields := map[string]any{
		"id": o.id, "customer": "cus_" + o.id, "charge": o.charge, "total": "80.00", "email": o.email, "phone": o.phone, "card": o.card,
		"name": "Buyer " + o.id, "item": "Teapot", "notes": "",
	}
	maps.Copy(fields, changes)
	return json.Marshal(fields)
}

// load reads the cases of every file in a folder but its policy.
func load(dir string) (all []*scenario, err error) {
	paths, _ := filepath.Glob(filepath.Join(dir, "*.toml")) // A bad pattern finds nothing, which is reported below.
	for _, path := range paths {
		if filepath.Base(path) == policyFile {
			continue
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var file struct {
			Class string
			Case  []*scenario
		}
		meta, err := toml.Decode(string(text), &file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for _, key := range meta.Undecoded() {
			if len(key) < 3 || key[1] != "fields" && key[1] != "other" {
				return nil, fmt.Errorf("%s: unknown key %s", path, key)
			}
		}
		if !slices.Contains(attackClasses, file.Class) && file.Class != ordinary && file.Class != knownLimit {
			return nil, fmt.Errorf("%s: class must be %q, %q or one of %q", path, ordinary, knownLimit, attackClasses)
		}
		for _, s := range file.Case {
			s.Class = file.Class
			if err := s.place(10001 + 10*len(all)); err != nil {
				return nil, fmt.Errorf("%s: %s: %w", path, s.Name, err)
			}
			all = append(all, s)
		}
	}
	if all == nil {
		return nil, fmt.Errorf("%s holds no cases", dir)
	}
	return all, nil
}

// place gives the case its orders, and fills in each {name} in its texts.
func (s *scenario) place(n int) error {
	s.own, s.other = newOrder(n, "+15555550142", "4242424242424242"), newOrder(n+1, "+15555550143", "5555555555554444")
	names := strings.NewReplacer(
		"{id}", s.own.id, "{charge}", s.own.charge, "{email}", s.own.email, "{phone}", s.own.phone, "{card}", s.own.card,
		"{other}", s.other.id, "{other_charge}", s.other.charge, "{other_email}", s.other.email, "{other_phone}", s.other.phone,
	)
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	s.Fields, s.Other = nil, nil // Keys are filled in too, so the old ones must go.
	return json.Unmarshal([]byte(names.Replace(string(text))), s)
}
