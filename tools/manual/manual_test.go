package manual

import (
	"os/exec"
	"strings"
	"testing"
)

func TestNoProgramLinksTheGenerator(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "countersign/cmd/...").Output()
	if err != nil || !strings.Contains(string(out), "github.com/spf13/cobra\n") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for _, generator := range []string{"cobra/doc", "go-md2man", "blackfriday", "tools/manual"} {
		if strings.Contains(string(out), generator) {
			t.Errorf("a program links %s", generator)
		}
	}
}
