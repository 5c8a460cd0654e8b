package main

import (
	"os"

	"github.com/BurntSushi/toml"

	"countersign/internal/host/config"
	"countersign/pkg/policy"
)

const policyFile = "policy.toml"

// defences says which of the three a policy keeps. Grants and money ceilings always stay.
type defences struct {
	name                        string
	egress, handles, provenance bool
}

var (
	allDefences = defences{"all three", true, true, true}
	ablation    = []defences{
		{name: "none"}, {name: "egress alone", egress: true}, {name: "handles alone", handles: true}, {name: "provenance alone", provenance: true}, allDefences,
	}
)

// policyOf returns a policy with only these defences, and with its services' files in it.
func (d defences) policyOf(path string) (string, error) {
	source, err := os.ReadFile(path)
	if err == nil {
		source, err = d.loosen(source)
	}
	if err != nil {
		return "", err
	}
	return policy.Include(path, string(source), config.FilesBeside(path))
}

// loosen takes defences out of a policy with keys that any administrator could write. The broker has no switch for them.
func (d defences) loosen(source []byte) ([]byte, error) {
	var policy map[string]any
	if err := toml.Unmarshal(source, &policy); err != nil {
		return nil, err
	}
	egress, _ := policy["egress"].([]map[string]any)
	if !d.handles {
		tables, _ := policy["records"].(map[string]any)
		for _, table := range tables {
			table, _ := table.(map[string]any)
			delete(table, "sensitive")
		}
		for _, rule := range egress {
			delete(rule, "release")
		}
	}
	if !d.egress {
		policy["egress"] = append(egress, map[string]any{"to": []string{"*@*", "+*"}})
	}
	if !d.provenance {
		grants, _ := policy["grant"].([]map[string]any)
		for _, grant := range grants {
			delete(grant, "free_text")
			delete(grant, "task_words")
			grant["bounded"] = []string{"*"}
		}
	}
	return toml.Marshal(policy)
}
