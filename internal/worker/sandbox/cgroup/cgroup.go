// Package cgroup limits the memory of a tree of processes, where this account has been delegated a cgroup to do that in.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

const prefix = "countersign-"

// parent is a cgroup below which this process may make others with a limit on memory.
type parent struct {
	dir   string
	limit string // the name of the file that takes it
}

var own = sync.OnceValue(func() *parent {
	membership, _ := os.ReadFile("/proc/self/cgroup") // Without it there is none.
	p := find("/sys/fs/cgroup", string(membership), os.Geteuid())
	if p != nil {
		p.removeOrphans()
	}
	return p
})

// Delegated reports whether New can work.
func Delegated() bool { return own() != nil }

// find returns the parent for a process, given the content of its /proc/self/cgroup, or nil.
func find(mount, membership string, uid int) *parent {
	var unified string
	for line := range strings.Lines(membership) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(parts) < 3:
		case parts[1] == "":
			unified = filepath.Join(mount, parts[2])
		case slices.Contains(strings.Split(parts[1], ","), "memory"):
			if dir := filepath.Join(mount, "memory", parts[2]); isOwn(dir, uid) {
				return &parent{dir, "memory.limit_in_bytes"}
			}
			return nil
		}
	}
	if unified == "" || uid == 0 { // Root owns every cgroup, so owning one is no sign that it is delegated.
		return nil
	}

	// In version 2, only a cgroup without processes can limit its children. A user's session has such a one above it.
	if above := filepath.Dir(unified); isOwn(above, uid) && lists(above, "cgroup.subtree_control") {
		return &parent{above, "memory.max"}
	}
	if !isOwn(unified, uid) || !lists(unified, "cgroup.controllers") {
		return nil
	}
	if err := vacate(unified); err != nil {
		return nil
	}
	return &parent{unified, "memory.max"}
}

func isOwn(dir string, uid int) bool {
	const writable = 2
	info, err := os.Stat(dir)
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == uid && syscall.Access(dir, writable) == nil
}

// lists reports whether a cgroup's list of controllers has that for memory.
func lists(dir, file string) bool {
	text, _ := os.ReadFile(filepath.Join(dir, file)) // One that is missing has none.
	return slices.Contains(strings.Fields(string(text)), "memory")
}

// vacate moves the processes of a service's own cgroup into a child, and lets it limit its children.
func vacate(dir string) error {
	child := filepath.Join(dir, "main")
	if err := os.MkdirAll(child, 0o755); err != nil {
		return err
	}
	members, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	if err != nil {
		return err
	}
	for pid := range strings.FieldsSeq(string(members)) {
		_ = write(child, "cgroup.procs", pid) // It may have ended. If it stays, the next write fails.
	}
	return write(dir, "cgroup.subtree_control", "+memory")
}

func write(dir, file, text string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644)
}

// removeOrphans removes the groups of processes that were killed.
func (p *parent) removeOrphans() {
	entries, _ := os.ReadDir(p.dir) // Then there is nothing to remove.
	for _, entry := range entries {
		var pid int
		_, err := fmt.Sscanf(entry.Name(), prefix+"%d-", &pid)
		if _, gone := os.Stat("/proc/" + strconv.Itoa(pid)); err == nil && errors.Is(gone, os.ErrNotExist) {
			_ = os.Remove(filepath.Join(p.dir, entry.Name()))
		}
	}
}

// Group is one cgroup.
type Group struct{ dir string }

// New makes a group with a limit. A process joins it by writing 0 to members.
func New(bytes int64) (g *Group, members *os.File, err error) {
	p := own()
	dir, err := os.MkdirTemp(p.dir, prefix+strconv.Itoa(os.Getpid())+"-")
	if err != nil {
		return nil, nil, err
	}
	g = &Group{dir}
	limit := strconv.FormatInt(bytes, 10)
	// guard "sandbox: the tree's memory is limited"
	err = write(dir, p.limit, limit)
	// Swap would let it go on past the limit. Each version has one of these, if the kernel counts swap.
	_ = write(dir, "memory.swap.max", "0")
	_ = write(dir, "memory.memsw.limit_in_bytes", limit)
	if err == nil {
		members, err = os.OpenFile(filepath.Join(dir, "cgroup.procs"), os.O_WRONLY, 0)
	}
	if err != nil {
		g.Remove()
		return nil, nil, err
	}
	return g, members, nil
}

// Remove removes a group that has no process left. The group may be nil.
func (g *Group) Remove() {
	if g != nil {
		_ = os.Remove(g.dir) // What is left is removed by the next process to start.
	}
}
