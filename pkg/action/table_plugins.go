package action

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"countersign/internal/text/origin"
)

var (
	pluginName = Arg{Name: "name", Help: "the plugin's name", Kind: Resource, Required: true}
	pluginArgs = []Arg{
		pluginName,
		{Name: "dir", Help: "the absolute path of the folder that holds all its code", Required: true, Unless: "url", Max: 4 << 10},
		{Name: "env", Help: "NAME=value; never a secret, which the policy binds", List: true, Max: 4 << 10},
		{Name: "workspace", Help: "what it may do in a caller's workspace: none (the default), read or write", Kind: Setting},
		{Name: "url", Help: "where a remote server answers Streamable HTTP, in place of a folder and a command", Max: 2 << 10},
		{Name: "argv", Help: "the command that serves MCP on stdio, run in its folder", Required: true, Unless: "url", List: true, Trailing: true, Max: 4 << 10},
		reason,
	}
	pluginOptions = []Option{
		{Name: "dirs", Help: "the folders that code may come from", Kind: Patterns, Required: true, Unless: "urls"},
		{Name: "urls", Help: "the URLs that a remote server may have", Kind: Patterns},
		{Name: "addresses", Help: "non-public addresses or ranges that a remote server may have", Kind: Words, Check: checkAddress},
		networkOption,
		{Name: "connect", Help: "each HOST:PORT to which it may open plain TCP connections", Kind: Words, Check: checkEndpoint},
		{Name: "max_cpu", Help: "processor time of each process, from its start", Kind: Duration, Default: 10 * 60_000},
		{Name: "max_memory", Help: "bytes of memory of each process", Kind: Bytes, Default: 2 << 30},
		{Name: "max_total_memory", Help: "bytes of memory of the whole tree, where the broker has been delegated a cgroup", Kind: Bytes, Default: 4 << 30},
		{Name: "max_file_size", Help: "bytes in one file", Kind: Bytes, Default: 1 << 30},
		{Name: "max_disk", Help: "bytes in its /tmp and its data folder", Kind: Bytes, Default: 1 << 30},
		{Name: "max_children", Help: "further processes and threads", Kind: Count, Default: 255},
	}
	callOptions = []Option{
		{Name: "timeout", Help: "how long one call may take", Kind: Duration, Default: 60_000},
		{Name: "max_result", Help: "the size of a result", Kind: Bytes, Default: 256 << 10},
	}
)

// checkEndpoint takes what can be made to mean the same inside a sandbox, where only 127.0.0.1 and the upper ports can be listened on.
func checkEndpoint(word string) (problem string) {
	host, portText, err := net.SplitHostPort(word)
	port, _ := strconv.ParseUint(portText, 10, 16)
	u, notAHost := origin.Parse("http://" + word)
	_, isAName := netip.ParseAddr(host)
	if err != nil || notAHost != nil || u.Host != strings.ToLower(host) || port < 1024 || isAName == nil && host != "127.0.0.1" {
		return `each is a host's name, or 127.0.0.1, and a port from 1024, such as "db.internal:5432"`
	}
	return ""
}

var plugins = []Spec{
	{
		Name: "plugin.install", Summary: "Pin an MCP server's code, configuration and tools",
		Example: "--name files --dir /opt/plugins/files --workspace read -- node index.js /workspace",
		Args:    pluginArgs, Options: pluginOptions, Attended: true, Named: true, Sandboxed: true,
	},
	{
		Name: "plugin.update", Summary: "Pin new code or a new configuration for a plugin",
		Example: "--name files --dir /opt/plugins/files --workspace write -- node index.js /workspace",
		Args:    pluginArgs, Options: pluginOptions, Attended: true, Named: true, Sandboxed: true,
	},
	{
		Name: "plugin.enable", Summary: "Pin a disabled plugin as it now is, and enable it",
		Example: "--name files",
		Args:    []Arg{pluginName, reason}, Options: pluginOptions, Attended: true, Named: true, Sandboxed: true,
	},
	{
		Name: CallTool, Summary: "Call a tool of a plugin or of a service",
		Example: `--resource files/read_text_file --args '{"path": "/workspace/notes.txt"}'`,
		Args: []Arg{
			{Name: "resource", Help: "the tool, as PLUGIN/TOOL", Kind: Resource, Required: true},
			{Name: "args", Help: "its arguments, as a JSON object", Kind: JSON, Max: 256 << 10},
			reason, reference,
		},
		Options: append([]Option{{Name: "read_only", Help: "agents are told that the tool changes nothing", Kind: Flag}}, callOptions...),
		Named:   true, Priced: true, Egress: true, NoReadBack: true, Sandboxed: true, Tool: true, Observed: map[string]any{},
	},
	{
		Name: ReadResource, Summary: "Read one of a plugin's resources, or list them",
		Example: "--resource wiki/wiki://pages/returns",
		Args:    []Arg{{Name: "resource", Help: "PLUGIN/URI, or PLUGIN alone for a list", Kind: Resource, Required: true, Max: 2 << 10}, reason},
		Options: callOptions, Read: true, Named: true, NoReadBack: true, Sandboxed: true,
	},
}
