package action

var hosts = []Spec{
	{
		Name: "host.use", Summary: "Decide whether an agent's host may use one of its own tools; the broker carries nothing out",
		Example: `--tool Bash --input '{"command":"git status"}'`,
		Args: []Arg{
			{Name: "tool", Help: "the host's name for the tool, such as Bash", Kind: Resource, Required: true},
			{Name: "input", Help: "the tool's input, a JSON object", Kind: JSON, Required: true, Max: 1 << 20},
			{Name: "path", Help: "where a file tool's path leads, or each redirection of a command: absolute, with no link in it", List: true, Max: 4 << 10},
			{Name: "cwd", Help: "the folder that the host works in", Max: 4 << 10},
			reason,
		},
		Options: []Option{
			{Name: "commands", Help: `the Bash commands that it matches; "**" is any, and without this key it matches none`, Kind: Patterns},
			{Name: "keep_commands", Help: "the log quotes a command line that it matches, as an argument that is erased with the others", Kind: Flag},
			{Name: "ask", Help: "answer with the host's own prompt, in place of a yes", Kind: Flag},
		},
		Named: true, NoReadBack: true, Observed: map[string]any{"commands": "**"},
	},
}
