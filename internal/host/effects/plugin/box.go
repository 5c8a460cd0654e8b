package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"countersign/internal/worker/proxy/inside"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
)

// box is all that one run of a local plugin can see.
type box struct {
	Setup
	launch

	spec      sandbox.Spec
	code      Code
	authority string // of its proxy

	private string // holds its copy of the code
	space   *space.Space
	files   []io.Closer // which are needed only until it has started
}

func (b *box) closeFiles() {
	for _, f := range b.files {
		_ = f.Close()
	}
}

func (b *box) remove() {
	_ = space.RemoveAll(b.private) // What is left is removed when the broker next starts.
	if b.space != nil {
		b.space.Close()
	}
}

func (h *Host) layOut(ctx context.Context, b *box) (err error) {
	b.private, err = h.scratch()
	if err != nil {
		return err
	}
	if err := b.addCode(ctx); err != nil {
		return err
	}
	b.space, err = h.store().New(&b.spec)
	if err != nil {
		return err
	}
	return errors.Join(b.addWorkspace(), b.addData(ctx), b.addNetwork())
}

// showNew shows a new folder of the box's own, and returns where that is.
func (b *box) showNew(at string, writable bool) (dir string, err error) {
	dir = filepath.Join(b.private, at)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	folder, err := os.Open(dir)
	b.files, b.spec.Binds = append(b.files, folder), append(b.spec.Binds, sandbox.Bind{Source: folder, Path: at, Writable: writable})
	return dir, err
}

func (b *box) addCode(ctx context.Context) error {
	// Its home does not last, since interpreters load code from there that no pin covers.
	b.spec = sandbox.Spec{
		Path: filepath.Join(codePath, b.Argv[0]), Argv: b.Argv, Dir: codePath, Hide: b.hide, Limits: limitsOf(b.Setup), Min: sandbox.Full,
		Env: slices.Concat([]string{"PATH=" + searchPath, "HOME=/tmp", "LANG=C.UTF-8"}, b.Env, b.secrets),
	}
	copied, err := b.showNew(codePath, false)
	if err != nil {
		return err
	}
	code, frozen, err := hashCode(ctx, b.Setup, copied)
	if frozen != nil {
		b.files = append(b.files, frozen)
		b.spec.Path, b.spec.Files = code.Interpreter, []sandbox.File{{Content: frozen, Path: code.Interpreter}}
	}
	if err == nil && b.want != nil && code != *b.want {
		err = errors.New("it is not the code that was approved")
	}
	if err != nil {
		return codeError{err}
	}
	b.code = code
	return nil
}

func (b *box) addWorkspace() (err error) {
	switch {
	case b.Workspace == "none":
	case b.want == nil:
		_, err = b.showNew(workspacePath, false)
	default:
		b.spec.Binds = append(b.spec.Binds, sandbox.Bind{Source: b.workspace, Path: workspacePath, Writable: b.Workspace == "write"})
	}
	return err
}

// addData gives the plugin a folder for whoever shares its process. That of a trial is a part of its /tmp.
func (b *box) addData(ctx context.Context) error {
	if !b.Data {
		return nil
	}
	if b.want == nil {
		b.spec.Links = map[string]string{space.Data: "/tmp"}
		return nil
	}
	// guard "plugins: data is kept for those who share a process"
	data, err := b.space.Lasting(space.Data, b.at.plugin, b.at.workspace, b.at.subject)
	b.spec.Binds = append(b.spec.Binds, data)
	// guard "plugins: one with too much data is not started"
	if err == nil && b.space.Exceeds(ctx, b.limit("max_disk")) {
		return fmt.Errorf("its data is over max_disk; remove files from %s, or update the plugin under a grant that allows more", data.Source.Name())
	}
	return err
}

func (b *box) addNetwork() (err error) {
	if b.Network {
		b.authority, err = inside.Connect(&b.spec, b.network)
	}
	if b.want == nil { // A trial finds the same settings, and no proxy behind them.
		b.spec.Port = 0
	}
	names := []string{"127.0.0.1", "localhost", "sandbox"}
	for _, target := range b.Connect {
		host, portText, _ := net.SplitHostPort(target) // The policy has checked it.
		port, _ := strconv.Atoi(portText)
		if !slices.Contains(names, host) {
			names = append(names, host)
		}
		// guard "plugins: a trial has no plain TCP"
		if b.offline {
			continue
		}
		b.spec.Forward = append(b.spec.Forward, port)
	}
	texts := map[string]string{"/etc/hosts": strings.Join(names, " ") + "\n"}
	maps.Copy(texts, b.spec.Texts)
	b.spec.Texts = texts
	return err
}
