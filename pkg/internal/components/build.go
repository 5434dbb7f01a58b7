package components

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/process/proclock"
)

// pin is all that decides a component's binary.
type pin struct {
	Component
	mod, sum []byte
	binary   string
}

func (c Component) pin() (*pin, error) {
	cache, err := CacheDir()
	if err != nil {
		return nil, err
	}
	return c.pinIn(cache)
}

// PinKey changes whenever the component's pinned build does.
func (c Component) PinKey() string {
	p, err := c.pinIn("")
	if err != nil {
		panic(err) // the pins are embedded
	}
	return filepath.Dir(p.binary)
}

func (c Component) pinIn(cache string) (*pin, error) {
	if c.conda != "" {
		return newPin(c, []byte(c.conda), nil, cache), nil
	}
	mod, modErr := config.FS.ReadFile("components/" + cmp.Or(c.pinOf, c.Name) + ".mod")
	sum, sumErr := config.FS.ReadFile("components/" + cmp.Or(c.pinOf, c.Name) + ".sum")
	if err := errors.Join(modErr, sumErr); err != nil {
		return nil, err
	}
	return newPin(c, mod, sum, cache), nil
}

func newPin(c Component, mod, sum []byte, cache string) *pin {
	recipe := fmt.Appendf(nil, "%q %q %q %q %v %q %s", mod, sum, c.pkg, c.tags, c.cgo, c.stamps, runtime.GOARCH)
	key := sha256.Sum256(append(recipe, c.patch.recipe()+c.source...))
	return &pin{c, mod, sum, filepath.Join(cache, fmt.Sprintf("%s-%x", c.Name, key[:8]), c.Name)}
}

func (p *pin) built() bool {
	_, err := os.Stat(p.binary)
	return err == nil
}

// provide calls produce with an empty folder, unless another process made target while this one
// waited for the lock.
func (p *pin) provide(ctx context.Context, target string, out io.Writer, produce func(work string) error) error {
	if err := p.CheckTools(); err != nil {
		return err
	}
	dir := filepath.Dir(p.binary)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lockPath := filepath.Join(dir, "build.lock")
	lock, err := proclock.TryAcquire(lockPath)
	if errors.Is(err, proclock.ErrHeld) {
		fmt.Fprintf(out, "%s: waiting for another process that is building it\n", p.Name)
		lock, err = proclock.Acquire(ctx, lockPath)
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(target); err == nil {
		return nil
	}
	work := filepath.Join(dir, "work")
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	return produce(work)
}

func (p *pin) writeModule(work string) error {
	return errors.Join(
		os.WriteFile(filepath.Join(work, "go.mod"), p.mod, 0o644),
		os.WriteFile(filepath.Join(work, "go.sum"), p.sum, 0o644),
	)
}

func (p *pin) build(ctx context.Context, out io.Writer) error {
	return p.provide(ctx, p.binary, out, func(work string) error {
		if err := p.writeModule(work); err != nil {
			return err
		}
		if p.source != "" {
			if err := os.WriteFile(filepath.Join(work, "main.go"), []byte(p.source), 0o644); err != nil {
				return err
			}
		}
		if err := p.applyPatch(ctx, work); err != nil {
			return err
		}
		draft := filepath.Join(work, p.Name)
		if err := p.compile(ctx, work, draft, out); err != nil {
			return err
		}
		if p.asset != "" {
			if err := p.copyAsset(ctx, work); err != nil {
				return err
			}
		}
		// Under root, a sandbox runs it as another user.
		if err := os.Chmod(draft, 0o755); err != nil {
			return err
		}
		return os.Rename(draft, p.binary)
	})
}

func (p *pin) compile(ctx context.Context, work, target string, out io.Writer) error {
	var toolchain string
	if err := p.runGo(ctx, work, func(line string) { toolchain = line }, "env", "GOVERSION"); err != nil {
		return err
	}
	toolchain, _, _ = strings.Cut(toolchain, " ")
	ldflags := "-s -w"
	for _, stamp := range p.stamps {
		ldflags += " -X " + strings.ReplaceAll(stamp, goVersion, toolchain)
	}
	// -mod=readonly makes the pin's checksums binding. Debug data would be compiled only to be stripped.
	flags := []string{"-mod=readonly", "-buildvcs=false", "-trimpath", "-gcflags=all=-dwarf=false", "-tags=" + p.tags}

	fmt.Fprintf(out, "%s: no binary found, so it is built once from pinned sources; fetching them\n", p.Name)
	var all int
	stale := map[string]bool{}
	list := append(append([]string{"list"}, flags...), "-deps", "-f={{.Stale}} {{.ImportPath}}", p.pkg)
	if err := p.runGo(ctx, work, func(line string) {
		if isStale, name, _ := strings.Cut(line, " "); isStale == "true" {
			stale[name] = true
			all++
		} else if isStale == "false" {
			all++
		}
	}, list...); err != nil {
		return err
	}

	meter := startMeter(out, p.Name, len(stale), firstEstimate(p.cost, len(stale), all, runtime.GOMAXPROCS(0)))
	err := p.runGo(ctx, work, func(line string) {
		if stale[line] {
			meter.step()
		}
	}, append(append([]string{"build"}, flags...), "-v", "-ldflags="+ldflags, "-o="+target, p.pkg)...)
	meter.stop(err == nil)
	return err
}

// runGo runs the go command, and hands each line of its output to line.
func (p *pin) runGo(ctx context.Context, dir string, line func(string), args ...string) error {
	cgo := "CGO_ENABLED=0"
	if p.cgo {
		cgo = "CGO_ENABLED=1"
	}
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), cgo, "GOWORK=off", "GOFLAGS=", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) }
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: p.gentle}
	if err := cmd.Start(); err != nil {
		return err
	}
	if p.gentle {
		yield(cmd.Process.Pid)
	}
	// Package names have no spaces, so what has one is the go command speaking.
	var complaints []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		text := string(bytes.TrimSpace(lines.Bytes()))
		line(text)
		if first, _, spaced := strings.Cut(text, " "); spaced && first != "true" && first != "false" && !strings.HasPrefix(text, "go: downloading") {
			complaints = append(complaints, text)
		}
	}
	_, _ = io.Copy(io.Discard, output) // in case of a line too long to scan
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("go %s: %w: %s", args[0], errors.Join(ctx.Err(), err), strings.Join(complaints[max(0, len(complaints)-5):], "; "))
	}
	return nil
}

// yield gives the leader of a new session the lowest priority, as far as the host allows. Where the
// kernel shares the processors among sessions, a process's own niceness counts only within its session.
func yield(pid int) {
	_ = syscall.Setpriority(syscall.PRIO_PGRP, pid, 19)
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/autogroup", pid), []byte("19"), 0)
}
