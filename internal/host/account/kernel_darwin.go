package account

import "golang.org/x/sys/unix"

func peer(fd int) (uint32, error) {
	cred, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return cred.Uid, nil
}

// hasACL cannot see the lists of macOS, which do not show in the mode bits.
func hasACL(string) bool { return false }
