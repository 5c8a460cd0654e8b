//go:build linux && (amd64 || arm64)

// Package seccomp builds system call filters, for sandboxes and for workers.
package seccomp

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// Code is a run of BPF instructions.
type Code = []unix.SockFilter

// The tests that When can make of the loaded value.
const (
	Equal   = unix.BPF_JEQ
	AnyBit  = unix.BPF_JSET
	atLeast = unix.BPF_JGE
)

// SetID is the mode bits that would give the broker's account to whoever runs a file.
// guard "sandbox: no setuid file"
const SetID = unix.S_ISUID | unix.S_ISGID

// The usual answers.
var (
	Allow = answer(unix.SECCOMP_RET_ALLOW)
	Deny  = Fail(unix.EPERM)
)

// Available reports whether the kernel has seccomp filters. It offers a null filter, which such a kernel tries to read.
func Available() bool {
	return errors.Is(unix.Prctl(unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, 0, 0, 0), unix.EFAULT)
}

func answer(k uint32) Code { return Code{{Code: unix.BPF_RET | unix.BPF_K, K: k}} }

// Fail answers with an error.
func Fail(e unix.Errno) Code { return answer(unix.SECCOMP_RET_ERRNO | uint32(e)) }

func load(offset uint32) Code {
	return Code{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

// Arg loads the low half of an argument, which is all that the kernel reads of an int.
func Arg(n uint32) Code { return load(16 + 8*n) }

// When runs body, which must end in an answer, if the loaded value passes the test.
func When(test uint16, k uint32, body ...Code) Code {
	then := slices.Concat(body...)
	return append(Code{{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jf: uint8(len(then))}}, then...)
}

// Is runs body, which must end in an answer, if the loaded value equals value.
func Is(value uint32, body ...Code) Code { return When(Equal, value, body...) }

// Rule runs body, which must end in an answer, for one system call.
func Rule(call uint32, body ...Code) Code { return When(Equal, call, body...) }

// Each gives several system calls the same answer.
func Each(calls []uint32, answer Code) (rules Code) {
	for _, call := range calls {
		rules = append(rules, Rule(call, answer)...)
	}
	return rules
}

// Masked keeps only these bits of the loaded value.
func Masked(bits uint32) Code { return Code{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: bits}} }

// StreamPairs allows socketpair only for connected sockets. One of a datagram pair can still send to a socket by name.
func StreamPairs() Code {
	const kindBits = 0xf
	return Rule(unix.SYS_SOCKETPAIR, Arg(1), Masked(kindBits), When(Equal, unix.SOCK_STREAM, Allow), When(Equal, unix.SOCK_SEQPACKET, Allow), Deny)
}

// NoSetID allows the calls that set a file's mode or make a file, unless the mode has a SetID bit.
// Each map gives, for a call, the position of its mode, or of the flags that its mode follows.
// A call with flags is denied too if checkFlags, which may be nil, gives that answer for the loaded flags.
func NoSetID(modeAt, flagsAt map[uint32]uint32, checkFlags Code) (rules Code) {
	const creates = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
	unlessSetID := func(n uint32) Code { return slices.Concat(Arg(n), When(AnyBit, SetID, Deny), Allow) }
	for call, n := range modeAt {
		rules = append(rules, Rule(call, unlessSetID(n))...)
	}
	for call, n := range flagsAt {
		rules = append(rules, Rule(call, Arg(n), checkFlags, Arg(n), When(AnyBit, creates, unlessSetID(n+1)), Allow)...)
	}
	return rules
}

// Program returns a whole filter, whose last part is the answer for every call without a rule.
// It kills a process that uses another ABI, which numbers its calls differently.
func Program(parts ...Code) Code {
	const archAt, callAt = 4, 0
	const x32 = 1 << 30 // shows only in the call's number
	kill := answer(unix.SECCOMP_RET_KILL_PROCESS)
	skipIfNative := Code{{Code: unix.BPF_JMP | Equal | unix.BPF_K, K: auditArch, Jt: 1}}
	return slices.Concat(load(archAt), skipIfNative, kill, load(callAt), When(atLeast, x32, kill), slices.Concat(parts...))
}
