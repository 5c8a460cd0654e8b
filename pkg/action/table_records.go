package action

var record = Arg{Name: "resource", Help: "the record, as TABLE/KEY", Kind: Resource, Required: true}

var records = []Spec{
	{
		Name: "record.read", Summary: "Read a record and its notes",
		Example: "--resource order/1001",
		Args:    []Arg{record, reason},
		Read:    true, Record: true,
	},
	{
		Name: "note.write", Summary: "Append a note to a record",
		Example: `--resource order/1001 --text "Refunded the broken mug."`,
		Args:    []Arg{record, {Name: "text", Help: "the note", Kind: Text, Required: true, Max: 4 << 10}, reason},
		Record:  true,
	},
}
