package action

const dayInMilliseconds = 24 * 60 * 60 * 1000

var (
	scheduleName     = Arg{Name: "name", Help: "your name for the schedule, in lowercase letters, digits, - and _", Kind: Setting, Required: true}
	scheduleLifetime = Option{Name: "max_lifetime", Help: "how long one schedule lasts", Kind: Duration, Default: 30 * dayInMilliseconds}
	scheduleFirings  = Option{Name: "max_firings", Help: "how many times one schedule fires", Kind: Count, Default: 1000}
)

var schedules = []Spec{
	{
		Name: "schedule.create", Summary: "Have the broker make a request at intervals",
		Example: `--name status --action fs.read --args '{"path":"status.txt"}' --every 1h --lasts 7d`,
		Args: []Arg{
			scheduleName,
			{Name: "action", Help: "the action to request", Kind: Resource, Required: true},
			{Name: "args", Help: "its arguments, as a JSON object of strings", Kind: JSON, Required: true, Max: 64 << 10},
			{Name: "every", Help: "the interval, such as 30m or 1d", Kind: Setting, Required: true},
			{Name: "lasts", Help: "how long after its approval it expires, such as 7d", Kind: Setting, Required: true},
			reason,
		},
		Options:  []Option{scheduleLifetime, scheduleFirings, {Name: "max_schedules", Help: "a subject's schedules at one time", Kind: Count, Default: 10}},
		Attended: true,
	},
	{
		Name: "schedule.modify", Summary: "Change or cancel one of your schedules",
		Example: "--name status --every 6h",
		Args: []Arg{
			scheduleName,
			{Name: "args", Help: "new arguments, in place of all the old ones", Kind: JSON, Max: 64 << 10},
			{Name: "every", Help: "a new interval", Kind: Setting},
			{Name: "lasts", Help: "a new lifetime, from this request's approval", Kind: Setting},
			{Name: "cancel", Help: "yes, to end it", Kind: Setting},
			reason,
		},
		Options:  []Option{scheduleLifetime, scheduleFirings},
		Attended: true,
	},
	{
		Name: "schedule.list", Summary: "List your schedules",
		Example: "--json",
		Read:    true,
	},
}
