package components

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

func (p *pin) build(ctx context.Context, out io.Writer) error {
	return p.produceOnce(ctx, p.binary, out, func(workDir string) error {
		if err := p.writeModule(workDir); err != nil {
			return err
		}
		for _, patch := range p.patches {
			if err := p.applyPatch(ctx, workDir, patch); err != nil {
				return err
			}
		}
		built := filepath.Join(workDir, p.Name)
		if err := p.compile(ctx, workDir, built, out); err != nil {
			return err
		}
		if p.asset != "" {
			if err := p.copyAsset(ctx, workDir); err != nil {
				return err
			}
		}
		// Under root, a sandbox runs the binary as another user.
		if err := os.Chmod(built, 0o755); err != nil {
			return err
		}
		return os.Rename(built, p.binary)
	})
}

// writeModule makes workDir the Go module from which the component is built.
func (p *pin) writeModule(workDir string) error {
	err := errors.Join(
		os.WriteFile(filepath.Join(workDir, "go.mod"), p.mod, 0o644),
		os.WriteFile(filepath.Join(workDir, "go.sum"), p.sum, 0o644),
	)
	if err != nil || p.source == "" {
		return err
	}
	return os.WriteFile(filepath.Join(workDir, "main.go"), []byte(p.source), 0o644)
}

func (p *pin) compile(ctx context.Context, workDir, target string, out io.Writer) error {
	toolchain, err := p.goValue(ctx, workDir, "env", "GOVERSION")
	if err != nil {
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
	list := slices.Concat([]string{"list"}, flags, []string{"-deps", "-f={{.Stale}}:{{.ImportPath}}", p.pkg})
	lines, err := p.runGo(ctx, workDir, nil, list...)
	if err != nil {
		return err
	}
	stale := map[string]bool{}
	upToDate := 0
	for _, line := range lines {
		switch isStale, name, _ := strings.Cut(line, ":"); isStale {
		case "true":
			stale[name] = true
		case "false":
			upToDate++
		}
	}

	estimate := firstEstimate(p.buildCost, len(stale), len(stale)+upToDate, runtime.GOMAXPROCS(0))
	start := time.Now()
	var compiled atomic.Int64
	stopProgress := reportProgress(out, p.Name, &compiled, len(stale), estimate)
	build := slices.Concat([]string{"build"}, flags, []string{"-v", "-ldflags=" + ldflags, "-o=" + target, p.pkg})
	_, err = p.runGo(ctx, workDir, func(line string) {
		if stale[line] {
			compiled.Add(1)
		}
	}, build...)
	stopProgress()
	if err == nil {
		fmt.Fprintf(out, "%s: built in %s\n", p.Name, time.Since(start).Round(time.Second))
	}
	return err
}

// goValue runs a go command that prints one value, and returns the value. Any lines before it are diagnostics.
func (p *pin) goValue(ctx context.Context, workDir string, args ...string) (string, error) {
	lines, err := p.runGo(ctx, workDir, nil, args...)
	if len(lines) == 0 {
		return "", err
	}
	return lines[len(lines)-1], err
}

// runGo runs the go command, and returns the lines of its combined output. If onLine is not nil, it gets each line as
// that is printed.
func (p *pin) runGo(ctx context.Context, workDir string, onLine func(string), args ...string) ([]string, error) {
	cgo := "CGO_ENABLED=0"
	if p.cgo {
		cgo = "CGO_ENABLED=1"
	}
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = workDir
	cmd.Env = append(os.Environ(), cgo, "GOWORK=off", "GOFLAGS=", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) }
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: p.lowPriority}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if p.lowPriority {
		lowerPriority(cmd.Process.Pid)
	}

	var lines, diagnostics []string
	for scanner := bufio.NewScanner(output); scanner.Scan(); {
		line := strings.TrimSpace(scanner.Text())
		lines = append(lines, line)
		if onLine != nil {
			onLine(line)
		}
		// A line that only names a package has no space.
		if strings.Contains(line, " ") && !strings.HasPrefix(line, "go: downloading") {
			diagnostics = append(diagnostics, line)
		}
	}
	_, _ = io.Copy(io.Discard, output) // in case a line was too long to scan
	if err := cmd.Wait(); err != nil {
		last := diagnostics[max(0, len(diagnostics)-5):]
		return nil, fmt.Errorf("go %s: %w: %s", args[0], errors.Join(ctx.Err(), err), strings.Join(last, "; "))
	}
	return lines, nil
}

// lowerPriority gives the leader of a new session the lowest priority, as far as the host allows. With autogroup
// scheduling, a process's own niceness counts only within its session, so the session's is set too.
func lowerPriority(pid int) {
	_ = syscall.Setpriority(syscall.PRIO_PGRP, pid, 19)
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/autogroup", pid), []byte("19"), 0)
}
