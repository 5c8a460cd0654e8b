package boundary

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"countersign/internal/request/wire"
	"countersign/internal/text/tomlfile"
)

// installation is where a broker keeps things. Its files are read here, and
// not with the broker's loader, which would link in code that changes the ledger.
type installation struct {
	stateDir, publicDir                       string
	singleAccount                             bool
	config, policy, secrets, state, published files
	killSocket                                files
}

type table = map[string]any

func locate(config string) (*installation, error) {
	config, err := filepath.Abs(config)
	if err != nil {
		return nil, err
	}
	in := &installation{publicDir: wire.Dir(), config: files{paths: []string{config}}}
	switch doc, err := readTOML(config); {
	case errors.Is(err, fs.ErrPermission):
		gap := []Result{unchecked("this account cannot read "+config+", which says where they are", "let it read that file, which holds no secret")}
		in.policy.gaps, in.secrets.gaps, in.state.gaps = gap, gap, gap
	case err != nil:
		return nil, fmt.Errorf("cannot read the config: %w; name the broker's own with --config", err)
	default:
		in.readConfig(filepath.Dir(config), doc)
	}
	in.published.paths = within(in.publicDir, ".", wire.SharedDB, wire.PublicKey)
	in.published.optional = within(in.publicDir, filepath.Dir(wire.AgentSocket))
	in.killSocket.optional = within(in.publicDir, wire.KillSocket) // A stopped broker has none.
	return in, nil
}

func (in *installation) readConfig(dir string, doc table) {
	in.singleAccount, _ = doc["single_account"].(bool)
	in.stateDir = from(dir, cmp.Or(text(doc, "state_dir"), "/var/lib/countersign"))
	in.publicDir = from(dir, cmp.Or(text(doc, "public_dir"), "/run/countersign"))
	in.state.paths = []string{in.stateDir}
	// In a folder that can be entered but not listed, a file can still be opened by its name.
	in.state.optional = within(in.stateDir, "ledger.db", "ledger.db-wal", "ledger.db-shm", "ledger.db.migrated", "schema-1.db",
		"signing.key", "latch", "write.lock", "publish.lock", "vault.key", "vault", "keychain")
	in.secrets.paths = references(dir, doc)
	for _, path := range []string{text(doc["smtp"], "ca_file"), text(doc["checkpoints"], "ca_file"), text(doc["checkpoints"], "folder")} {
		if path != "" {
			in.config.paths = append(in.config.paths, from(dir, path))
		}
	}

	path := from(dir, cmp.Or(text(doc, "policy"), "policy.toml"))
	in.policy.paths = []string{path}
	policy, err := readTOML(path)
	if err != nil {
		in.secrets.gaps = []Result{unchecked(fmt.Sprintf("the policy names the record sources: %v", err), "run 'countersign-broker doctor' as root, which checks them for every subject")}
	}
	records, _ := policy["records"].(table)
	for _, r := range records {
		if source := text(r, "source"); source != "" {
			in.secrets.paths = append(in.secrets.paths, from(filepath.Dir(path), source))
		}
	}
	slices.Sort(in.secrets.paths)
	in.secrets.paths = slices.Compact(in.secrets.paths)
}

func readTOML(path string) (doc table, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, tomlfile.MaxSize+1))
	if err != nil {
		return nil, err
	}
	// This keeps to the limits of size and nesting, and its errors quote no value.
	if _, _, err := tomlfile.Parse(path, string(data)); err != nil {
		return nil, err
	}
	err = toml.Unmarshal(data, &doc)
	return doc, err
}

func text(in any, key string) string {
	t, _ := in.(table)
	s, _ := t[key].(string)
	return s
}

// references returns the path of every file: reference in a value, whatever its key.
func references(dir string, value any) (paths []string) {
	switch v := value.(type) {
	case string:
		if path, ok := strings.CutPrefix(v, "file:"); ok {
			paths = append(paths, from(dir, path))
		}
	case table:
		for _, inner := range v {
			paths = append(paths, references(dir, inner)...)
		}
	}
	return paths
}

func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

func within(dir string, names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// programs returns this program, those beside it, and those that PATH finds.
func programs() (f files) {
	self, err := os.Executable()
	if err != nil {
		return files{gaps: []Result{unchecked("cannot find this program: "+err.Error(), "check by hand that root owns the programs and their folder")}}
	}
	f.paths = []string{self}
	prefix := "countersign-"
	if filepath.Base(self) == "verify" { // as built, before installing
		prefix = ""
	}
	for _, name := range []string{"broker", "approve", "kill", "request", "mcp"} {
		f.optional = append(f.optional, filepath.Join(filepath.Dir(self), prefix+name))
		if path, err := exec.LookPath("countersign-" + name); err == nil {
			f.optional = append(f.optional, path)
		}
	}
	return f
}
