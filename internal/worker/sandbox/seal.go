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

// Sealed is content in memory that nobody can change. It may serve any number
// of sandboxes at once.
type Sealed struct {
	SHA256 [sha256.Size]byte
	file   *os.File
}

// Seal copies r, which the caller must bound, and hashes the bytes that it keeps.
func Seal(r io.Reader) (*Sealed, error) {
	hash := sha256.New()
	f, err := memoryFile(io.TeeReader(r, hash))
	if err != nil {
		return nil, err
	}
	return &Sealed{SHA256: [sha256.Size]byte(hash.Sum(nil)), file: f}, nil
}

// File returns the content's descriptor, for SealedFile in another process.
func (s *Sealed) File() *os.File { return s.file }

// SealedFile returns content that another process has sealed, if it has. It has no SHA256, and the file stays the caller's.
func SealedFile(f *os.File) (*Sealed, error) {
	held, err := unix.FcntlInt(f.Fd(), unix.F_GET_SEALS, 0)
	// guard "workers: only sealed content is mounted"
	if err != nil || held&allSeals != allSeals {
		return nil, errors.New("the content is not sealed")
	}
	return &Sealed{file: f}, nil
}

const allSeals = unix.F_SEAL_WRITE | unix.F_SEAL_GROW | unix.F_SEAL_SHRINK | unix.F_SEAL_SEAL

// Close frees the content. Running sandboxes keep their copies.
func (s *Sealed) Close() error { return s.file.Close() }

// memoryFile returns a sealed copy of r, positioned at its start.
func memoryFile(r io.Reader) (*os.File, error) {
	fd, err := unix.MemfdCreate("sealed", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "sealed")
	if _, err = io.Copy(f, r); err == nil {
		_, err = unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, allSeals)
	}
	if err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
