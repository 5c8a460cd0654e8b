package action

import (
	"fmt"
	"path"
	"strings"

	"countersign/internal/text/interpreter"
)

var processes = []Spec{{
	Name: "process.spawn", Summary: "Run a program in the sandbox, with no shell",
	Example: "--dir src --env LC_ALL=C -- grep -rn refund .",
	Args: []Arg{
		{Name: "dir", Help: "the folder to run in, below the workspace root", Max: 4096},
		{Name: "env", Help: "an environment variable, as NAME=VALUE", Kind: Text, List: true, Max: 8 << 10},
		{Name: "secret", Help: "the name of a secret, which the broker puts in the environment", Kind: Setting, List: true},
		{Name: "stdin", Help: "the program's input", Kind: Text, Max: 1 << 20},
		{Name: "argv", Help: "the program and its arguments", Required: true, List: true, Trailing: true, Max: 16 << 10},
		reason,
	},
	Options: []Option{
		{Name: "args", Help: "each argument must match one; by default there may be none", Kind: Patterns},
		{Name: "env", Help: "names that --env may set; by default none", Kind: Patterns},
		{Name: "environment", Help: "variables that are set unless --env sets them, each as NAME=VALUE", Kind: Words, Valid: isVariable},
		{Name: "mounts", Help: "absolute paths of further folders that it can read, such as a toolchain's", Kind: Words, Check: checkMount},
		{Name: "home", Help: "it has a home that lasts between this grant's calls", Kind: Flag},
		networkOption,
		{Name: "digest", Help: "SHA-256 digests, in hex, of which the executable must have one", Kind: Words, Valid: isDigest},
		{Name: "sandbox", Help: "the weakest level that will do: namespaces (the default) or full", Kind: Words, Valid: isLevel},
		{Name: "read_only", Help: "the program cannot change the workspace", Kind: Flag},
		{Name: "seal_files", Help: "every file that an argument names is a script, and is replaced by the copy that was hashed", Kind: Flag},
		{Name: "timeout", Help: "time until the whole tree is killed", Kind: Duration, Default: 30_000},
		{Name: "max_cpu", Help: "CPU time of each process", Kind: Duration, Default: 30_000},
		{Name: "max_memory", Help: "bytes of memory of each process", Kind: Bytes, Default: 512 << 20},
		{Name: "max_total_memory", Help: "bytes of memory of the whole tree, where the broker has been delegated a cgroup", Kind: Bytes, Default: 8 << 30},
		{Name: "max_disk", Help: "bytes in its /tmp and its lasting home or cache", Kind: Bytes, Default: 4 << 30},
		{Name: "max_output", Help: "bytes of stdout and stderr that are kept, from their start and end, up to 1MiB", Kind: Bytes, Default: 256 << 10},
		{Name: "max_file_size", Help: "bytes in each file that it writes", Kind: Bytes, Default: 256 << 20},
		{Name: "max_children", Help: "further processes and threads at one time", Kind: Count, Default: 64},
	},
	Named: true, NoReadBack: true, Sandboxed: true, DoubtResource: doubtProgram,
}}

var networkOption = Option{Name: "network", Help: "it has the proxy, which judges each request by its caller's grants of net.connect", Kind: Flag}

func isVariable(word string) bool {
	name, value, ok := strings.Cut(word, "=")
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"
	return ok && name != "" && strings.Trim(name, letters) == "" && !strings.Contains(value, "\x00")
}

func checkMount(word string) (problem string) {
	if folder := path.Clean(word); !path.IsAbs(word) || folder == "/" || strings.HasPrefix(folder+"/", "/tmp/") {
		return "a mount is an absolute path, other than / and outside /tmp, which the program has for itself"
	}
	return ""
}

func isLevel(word string) bool { return word == "namespaces" || word == "full" }

func isDigest(word string) bool {
	word = strings.TrimPrefix(strings.ToLower(word), "sha256:")
	return len(word) == 64 && strings.Trim(word, "0123456789abcdef") == ""
}

func doubtProgram(pattern string, matches func(string) bool) (warning string) {
	if interpreter.RunsOthers(pattern) || matches("/bin/sh") || matches("/usr/bin/sh") {
		return fmt.Sprintf("allows a shell, an interpreter or a launcher (%s), which can run any other program in the sandbox: keep its args narrow, or have a person approve", pattern)
	}
	return ""
}
