package action

var filePath = Arg{Name: "path", Help: "a path in the workspace, such as docs/notes.md", Kind: Resource, Required: true, Max: 1024}

var files = []Spec{
	{
		Name: "fs.read", Summary: "Read a file in the workspace, or list a folder",
		Example: "--path docs/notes.md",
		Args:    []Arg{filePath, reason},
		Options: []Option{{Name: "max_bytes", Help: "the size of a file or a listing", Kind: Bytes, Default: 1 << 20}},
		Read:    true, Workspace: true,
	},
	{
		Name: "fs.write", Summary: "Create or replace a file in the workspace",
		Example: `--path docs/notes.md --content "Call back on Monday."`,
		Args: []Arg{
			filePath,
			{Name: "content", Help: "the whole new text, which may be empty", Kind: Text, Max: 4 << 20},
			{Name: "content-base64", Help: "the whole new content in base64, in place of --content", Kind: Text, Max: 6 << 20},
			reason,
		},
		Options:   []Option{{Name: "max_bytes", Help: "the size of the file, before and after", Kind: Bytes, Default: 1 << 20}},
		Workspace: true, Scratch: true,
	},
	{
		Name: "fs.delete", Summary: "Delete a file, a link or an empty folder in the workspace",
		Example:   "--path docs/notes.md",
		Args:      []Arg{filePath, reason},
		Options:   []Option{{Name: "max_bytes", Help: "the size of the file", Kind: Bytes, Default: 64 << 20}},
		Workspace: true, Scratch: true,
	},
}
