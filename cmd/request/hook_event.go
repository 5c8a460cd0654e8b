package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"countersign/pkg/action"
)

const (
	maxEvent = 2 << 20
	maxPath  = 4 << 10
	maxLinks = 40
)

// pathFields says where each file tool's input has its path. A search with no path starts at cwd.
var pathFields = map[string]string{
	"Read": "file_path", "Write": "file_path", "Edit": "file_path", "MultiEdit": "file_path",
	"NotebookRead": "notebook_path", "NotebookEdit": "notebook_path",
	"Glob": "path", "Grep": "path", "LS": "path",
}

// roaming finds what could take a Glob pattern out of its folder, also once its braces are expanded.
var roaming = regexp.MustCompile(`^[/~{\s]|\.\.|\\|\{[^}]*[./{]|(^|[/}])\.\{|\[[^]]*\.`)

// object is a JSON object. It is a map so that keys are case-sensitive, as they are for the host.
type object map[string]json.RawMessage

// text returns "" for a field that is absent.
func (o object) text(name string) (text string, err error) {
	if o[name] == nil {
		return "", nil
	}
	if err := json.Unmarshal(o[name], &text); err != nil {
		return "", fmt.Errorf("the event's %s is not a string", name)
	}
	return text, nil
}

// readEventWithin gives up on a stdin that stays open, or a file system that hangs.
func readEventWithin(ctx context.Context, limit time.Duration, in io.Reader) (action.Call, error) {
	var call action.Call
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer catch(&err)
		call, err = readEvent(in)
	}()
	select {
	case <-done:
		return call, err
	case <-ctx.Done():
		return action.Call{}, context.Cause(ctx)
	case <-time.After(limit):
		return action.Call{}, fmt.Errorf("the event could not be read within %s; the host writes it to stdin, and closes that", limit)
	}
}

// readEvent turns a PreToolUse event into a call of host.use.
func readEvent(in io.Reader) (call action.Call, err error) {
	data, err := io.ReadAll(io.LimitReader(in, maxEvent+1))
	if err != nil {
		return call, fmt.Errorf("cannot read the event: %w", err)
	}
	if len(data) > maxEvent {
		return call, errors.New("the event is larger than 2 MiB; work in smaller pieces")
	}
	var event, input object
	badEvent := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &event)
	badInput := json.Unmarshal(event["tool_input"], &input)
	if badEvent != nil || badInput != nil || input == nil {
		return call, errors.New("stdin must be one JSON object, with a tool_name and the object tool_input")
	}
	name, badName := event.text("hook_event_name")
	tool, badTool := event.text("tool_name")
	cwd, badCwd := event.text("cwd")
	if err := errors.Join(badName, badTool, badCwd); err != nil {
		return call, err
	}
	if name != "" && name != "PreToolUse" {
		return call, fmt.Errorf("this hook is for PreToolUse, not %.40q; move it in the host's settings", name)
	}
	target, err := targetOf(tool, cwd, input)
	if err != nil {
		return call, err
	}
	call = action.Call{Action: "host.use", Args: action.Args{"tool": {tool}, "input": {string(event["tool_input"])}}}
	for arg, value := range map[string]string{"cwd": cwd, "path": target} {
		if value != "" {
			call.Args[arg] = action.Values{value}
		}
	}
	return call.Canonical()
}

// targetOf returns where a file tool's path leads, with a final slash for a folder, or "" if the call has no one target.
// The hook does this, not the broker, which has another account and may see other mounts.
func targetOf(tool, cwd string, input object) (string, error) {
	field := pathFields[tool]
	if field == "" {
		return "", nil
	}
	path, err := input.text(field)
	switch pattern, _ := input.text("pattern"); {
	case err != nil:
		return "", err
	case path == "" && field != "path":
		return "", fmt.Errorf("%s has no %s", tool, field)
	case len(path)+len(cwd) > maxPath || path != strings.Trim(strings.TrimSpace(path), "\ufeff"):
		return "", errors.New("the path is longer than 4096 bytes, or has white space at an end")
	case tool == "Glob" && roaming.MatchString(pattern):
		return "", nil
	case path == "~" || strings.HasPrefix(path, "~/"):
		cwd, err = os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = "." + path[1:]
	}
	if !filepath.IsAbs(path) {
		if !filepath.IsAbs(cwd) {
			return "", errors.New("the path is relative, and the event has no absolute cwd")
		}
		path = cwd + "/" + path
	}
	// A host may drop "link/.." as text, where the kernel would follow the link first.
	target, err := followLinks(path)
	if err != nil {
		return "", fmt.Errorf("cannot tell where the path leads: %w", err)
	}
	if other, _ := followLinks(filepath.Clean(path)); other != target {
		return "", errors.New("the path has .. after a link, which can be read in two ways; give the direct path")
	}
	if info, err := os.Stat(target); err == nil && info.IsDir() && target != "/" {
		target += "/"
	}
	return target, nil
}

// followLinks is filepath.EvalSymlinks for a path, or a link's target, that may not exist yet.
func followLinks(path string) (string, error) {
	at, links := "/", 0
	for path != "" {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(at, name)
		info, err := os.Lstat(next)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			at = next
			continue
		}
		to, err := os.Readlink(next)
		links++
		if err != nil || links > maxLinks {
			return "", errors.Join(err, fmt.Errorf("the link %s leads to no end", next))
		}
		path = to + "/" + path
		if filepath.IsAbs(to) {
			at = "/"
		}
	}
	return at, nil
}
