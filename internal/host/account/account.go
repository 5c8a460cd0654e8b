// Package account answers what the kernel knows about OS accounts: who is on a
// socket, and what an account could do to a file.
package account

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// Lookup returns the uid of an account's name.
func Lookup(name string) (uint32, error) {
	u, err := user.Lookup(name)
	if err != nil {
		return 0, err
	}
	uid, err := strconv.ParseUint(u.Uid, 10, 32)
	return uint32(uid), err
}

// Self returns this process's uid.
func Self() uint32 { return uint32(os.Geteuid()) }

// Owner returns the account and group that own a path.
func Owner(path string) (uid, gid uint32, err error) {
	var st syscall.Stat_t
	if err := syscall.Stat(path, &st); err != nil {
		return 0, 0, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return st.Uid, st.Gid, nil
}

// BecomeOwner makes a root process the owner of dir, for good, so that what it
// creates there stays the broker's and nothing planted there is opened as root.
// Any other process stays as it is.
func BecomeOwner(dir string) error {
	uid, gid, err := Owner(dir)
	if err != nil || Self() != 0 || uid == 0 {
		return err
	}
	groups := []int{int(gid)}
	for _, id := range Groups(uid) {
		groups = append(groups, int(id))
	}
	if err := setIDs(int(uid), int(gid), groups); err != nil {
		return fmt.Errorf("cannot become uid %d, the owner of %s: %w", uid, dir, err)
	}
	return nil
}

// setIDs changes the uid last, since the other changes need root.
func setIDs(uid, gid int, groups []int) error {
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(gid); err != nil {
		return err
	}
	return syscall.Setuid(uid)
}

// Groups returns an account's groups, its primary one first. An account with
// no passwd entry is taken to be in the group of its own number.
func Groups(uid uint32) []uint32 {
	u, err := user.LookupId(strconv.FormatUint(uint64(uid), 10))
	if err != nil {
		return []uint32{uid}
	}
	ids, _ := u.GroupIds()
	var groups []uint32
	for _, id := range append([]string{u.Gid}, ids...) {
		if gid, err := strconv.ParseUint(id, 10, 32); err == nil {
			groups = append(groups, uint32(gid))
		}
	}
	return groups
}
