//go:build linux && (amd64 || arm64)

package sandbox

import (
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Frozen is content in memory that nobody can change: a memfd with every F_SEAL flag set.
// It may serve any number of sandboxes at once.
type Frozen struct {
	SHA256 [sha256.Size]byte
	file   *os.File
}

// Freeze copies r, which the caller must bound, and hashes the bytes that it keeps.
func Freeze(r io.Reader) (*Frozen, error) {
	hash := sha256.New()
	f, err := memoryFile(io.TeeReader(r, hash))
	if err != nil {
		return nil, err
	}
	return &Frozen{SHA256: [sha256.Size]byte(hash.Sum(nil)), file: f}, nil
}

// File returns the content's descriptor, for FrozenFile in another process.
func (s *Frozen) File() *os.File { return s.file }

// FrozenFile checks that a file from another process is frozen. The result has no SHA256, and the caller still closes the file.
func FrozenFile(f *os.File) (*Frozen, error) {
	flags, err := unix.FcntlInt(f.Fd(), unix.F_GET_SEALS, 0)
	// guard "workers: only sealed content is mounted"
	if err != nil || flags&allSeals != allSeals {
		return nil, errors.New("the content is not frozen")
	}
	return &Frozen{file: f}, nil
}

const allSeals = unix.F_SEAL_WRITE | unix.F_SEAL_GROW | unix.F_SEAL_SHRINK | unix.F_SEAL_SEAL

// Close frees the content. Running sandboxes keep their copies.
func (s *Frozen) Close() error { return s.file.Close() }

// memoryFile returns a frozen copy of r, positioned at its start.
func memoryFile(r io.Reader) (*os.File, error) {
	fd, err := unix.MemfdCreate("sealed", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "sealed")
	if err := fillAndFreeze(f, r); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func fillAndFreeze(f *os.File, r io.Reader) error {
	if _, err := io.Copy(f, r); err != nil {
		return err
	}
	if _, err := unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, allSeals); err != nil {
		return err
	}
	_, err := f.Seek(0, io.SeekStart)
	return err
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
