package main

import (
	"encoding/json"
	"errors"
	"io"
	"time"
)

// host is how one agent host calls a hook. Each of them blocks a tool on exit 2 with text on stderr, and runs it once the hook times out.
type host struct {
	event   string
	timeout time.Duration // its default for a hook
	step    time.Duration // for each of reading the event, submitting and canceling
	// tools gives Claude Code's name for each tool that has one, so that one policy serves every host.
	tools map[string]string
	// permit writes the decision allow or ask. Its error blocks the tool.
	permit func(out io.Writer, decision, reason string) error
}

var hosts = map[string]host{
	"claude-code": {event: "PreToolUse", timeout: 10 * time.Minute, step: 15 * time.Second, permit: permitClaudeCode},
	"codex":       {event: "PreToolUse", timeout: 10 * time.Minute, step: 15 * time.Second, permit: permitCodex, tools: map[string]string{patchTool: "Edit"}},
	"gemini": {event: "BeforeTool", timeout: time.Minute, step: 5 * time.Second, permit: permitGemini, tools: map[string]string{
		"run_shell_command": "Bash", "read_file": "Read", "write_file": "Write", "replace": "Edit",
		"glob": "Glob", "grep_search": "Grep", "search_file_content": "Grep", "list_directory": "LS",
	}},
}

// longestWait leaves the hook time to answer before a host with this timeout gives up on it.
func (h host) longestWait(timeout time.Duration) time.Duration { return timeout - 4*h.step }

func permitClaudeCode(out io.Writer, decision, reason string) error {
	return json.NewEncoder(out).Encode(map[string]any{"hookSpecificOutput": map[string]string{
		"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason,
	}})
}

var errCannotAsk = errors.New("the policy leaves this to the host's own prompt, which a hook of this host cannot call up; ask the user to do it, or to grant it")

// permitCodex writes nothing, since Codex takes a bare allow for a failure. It would run the tool on ask.
func permitCodex(_ io.Writer, decision, _ string) error {
	// guard "hook: Codex is never told to ask"
	if decision != "allow" {
		return errCannotAsk
	}
	return nil
}

// permitGemini never says ask, which Gemini CLI does not document.
func permitGemini(out io.Writer, decision, reason string) error {
	if decision != "allow" {
		return errCannotAsk
	}
	return json.NewEncoder(out).Encode(map[string]string{"decision": decision, "reason": reason})
}
