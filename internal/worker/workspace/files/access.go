package files

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

// Linux keeps an ACL in an attribute: a version, then rules in the order of their tags and ids.
const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
	aclVersion = 2

	tagOwner, tagUser, tagOwningGroup, tagGroup, tagMask, tagOther = 1, 2, 4, 8, 16, 32
)

type rule struct {
	Tag, Perm uint16
	ID        uint32
}

// access is who may use a file. Its mode has no setuid, setgid or sticky bit.
type access struct {
	mode     fs.FileMode
	uid, gid uint32
	rules    []rule // the ACL, or the mode written as one
}

func accessOf(f *node) (access, error) {
	a := access{mode: f.Mode().Perm(), uid: f.stat().Uid, gid: f.stat().Gid}
	size, err := unix.Fgetxattr(f.fd(), accessACL, nil)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		m := uint16(a.mode)
		a.rules = []rule{{Tag: tagOwner, Perm: m >> 6}, {Tag: tagOwningGroup, Perm: m >> 3 & 7}, {Tag: tagOther, Perm: m & 7}}
		return a, nil
	}
	if err != nil {
		return a, err
	}
	data := make([]byte, max(size, 4))
	size, err = unix.Fgetxattr(f.fd(), accessACL, data)
	if err != nil {
		return a, err
	}
	a.rules = make([]rule, (size-4)/8)
	_, err = binary.Decode(data[4:], binary.LittleEndian, a.rules)
	return a, err
}

// apply gives a new file this access. Only root can give a file away, so
// an owner or a group that cannot be kept gets a rule in the ACL instead.
func (a access) apply(f *node) error {
	groupErr := f.file.Chown(-1, int(a.gid))
	ownerErr := f.file.Chown(int(a.uid), -1)
	groupKept, ownerKept := groupErr == nil, ownerErr == nil
	data, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, a.rulesForNewOwner(ownerKept, groupKept))
	if err == nil {
		err = unix.Fsetxattr(f.fd(), accessACL, data, 0) // This sets the mode too, and drops what the folder passed down.
	}
	if !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	owner, group, other := a.mode>>6, a.mode>>3&7, a.mode&7
	if !groupKept && group != other || !ownerKept && owner&^group != 0 {
		return effect.Refuse(reasons.NoAccess, "the file's owner or group would lose access, as its disk has no ACLs; ask the owner to share it with a group of the broker's")
	}
	return f.file.Chmod(a.mode)
}

// rulesForNewOwner returns the rules under which everyone has the access that they had, on a file with another owner or group.
func (a access) rulesForNewOwner(ownerKept, groupKept bool) []rule {
	if ownerKept && groupKept {
		return a.rules
	}
	mask := uint16(a.mode >> 3 & 7)
	perms := map[rule]uint16{}
	for _, r := range a.rules {
		switch r.Tag {
		case tagUser, tagGroup:
			perms[rule{Tag: r.Tag, ID: r.ID}] = r.Perm & mask // The new mask may be wider.
		case tagOwningGroup:
			perms[rule{Tag: r.Tag}] = r.Perm & mask
		case tagOwner, tagOther:
			perms[rule{Tag: r.Tag}] = r.Perm
		}
	}
	if !ownerKept {
		perms[rule{Tag: tagUser, ID: a.uid}] = perms[rule{Tag: tagOwner}]
		perms[rule{Tag: tagOwner}] |= 4 // The broker could read it, and must still.
	}
	if !groupKept {
		perms[rule{Tag: tagGroup, ID: a.gid}] |= perms[rule{Tag: tagOwningGroup}]
		perms[rule{Tag: tagOwningGroup}] &= perms[rule{Tag: tagOther}]
	}
	var rules []rule
	for r, perm := range perms {
		rules = append(rules, rule{r.Tag, perm, r.ID})
		if r.Tag != tagOwner && r.Tag != tagOther {
			mask |= perm
		}
	}
	rules = append(rules, rule{Tag: tagMask, Perm: mask})
	slices.SortFunc(rules, func(a, b rule) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	return rules
}
