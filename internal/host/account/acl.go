package account

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// OpenOnlyTo lets a file's owner and these accounts read and write it, and nobody else.
// If that fails, as where there are no POSIX ACLs, it is left to its owner alone.
func OpenOnlyTo(path string, uids []uint32) error {
	const version, readWrite, nobody = 2, 6, math.MaxUint32
	const owner, user, group, mask, other = 1, 2, 4, 16, 32
	type entry struct {
		Tag, Perm uint16
		ID        uint32
	}
	entries := []entry{{owner, readWrite, nobody}}
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
		if uid != nobody {
			entries = append(entries, entry{user, readWrite, uid})
		}
	}
	entries = append(entries, entry{group, 0, nobody}, entry{mask, readWrite, nobody}, entry{other, 0, nobody})
	acl, err := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, entries)
	if err == nil {
		err = unix.Setxattr(path, "system.posix_acl_access", acl, 0)
	}
	if err != nil {
		return errors.Join(err, os.Chmod(path, 0o600))
	}
	return nil
}
