package action

var (
	pluginName = Arg{Name: "name", Help: "the plugin's name", Kind: Resource, Required: true}
	pluginArgs = []Arg{
		pluginName,
		{Name: "dir", Help: "the absolute path of the folder that holds all its code", Required: true, Max: 4 << 10},
		{Name: "env", Help: "NAME=value; never a secret, which the policy binds", List: true, Max: 4 << 10},
		{Name: "workspace", Help: "what it may do in a caller's workspace: none (the default), read or write", Kind: Setting},
		{Name: "argv", Help: "the command that serves MCP on stdio, run in its folder", Required: true, List: true, Trailing: true, Max: 4 << 10},
		reason,
	}
	pluginOptions = []Option{{Name: "dirs", Help: "the folders that code may come from", Kind: Patterns, Required: true}, networkOption}
)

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
		Name: CallTool, Summary: "Call a plugin's tool",
		Example: `--resource files/read_text_file --args '{"path": "/workspace/notes.txt"}'`,
		Args: []Arg{
			{Name: "resource", Help: "the tool, as PLUGIN/TOOL", Kind: Resource, Required: true},
			{Name: "args", Help: "its arguments, as a JSON object", Kind: JSON, Max: 256 << 10},
			reason,
		},
		Options: []Option{
			{Name: "timeout", Help: "how long one call may take", Kind: Duration, Default: 60_000},
			{Name: "max_result", Help: "the size of a result", Kind: Bytes, Default: 256 << 10},
		},
		Named: true, Priced: true, Egress: true, NoReadBack: true, Sandboxed: true, Tool: true,
	},
}
