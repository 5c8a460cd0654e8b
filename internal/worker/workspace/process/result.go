package process

import (
	"strconv"
)

// Result is what the agent is told. None of it is trusted.
type Result struct {
	ExitCode  int    `json:"exit_code"`        // 128 plus the signal, if one ended it
	Signal    int    `json:"signal,omitempty"` // 9 also when it used up its CPU time
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated"`
	Stopped   string `json:"stopped,omitempty"` // why the broker ended it: timeout, output, disk or canceled
}

// message is how the program ended, for the agent.
func (r Result) message() string {
	const partly = ", and may have done part of its work"
	switch {
	case r.Stopped == errTimeout.Error():
		return "the program was killed at its timeout" + partly
	case r.Stopped == errOutput.Error():
		return "the program was cut off for too much output" + partly
	case r.Stopped == errDisk.Error():
		return "the program was killed for using too much disk" + partly + "; its cache was emptied"
	case r.Stopped != "":
		return "the program was stopped by the switch, or because its run, its grant or the broker ended" + partly
	case r.Signal != 0:
		return "the program was ended by signal " + strconv.Itoa(r.Signal) + partly
	case r.Truncated:
		return "the program exited with " + strconv.Itoa(r.ExitCode) + ", and the middle of its output was cut; what it did was not checked"
	}
	return "the program exited with " + strconv.Itoa(r.ExitCode) + "; what it did was not checked"
}

// detail is how the program ended, for the log.
func (r Result) detail() string {
	if r.Stopped != "" {
		return "stopped: " + r.Stopped
	}
	return "exit " + strconv.Itoa(r.ExitCode)
}
