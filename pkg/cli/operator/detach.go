package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/up"
)

const (
	// detachedFlag marks the process that "up --detach" leaves running.
	detachedFlag = "detached"
	reportFD     = 3
)

// report is what that process tells the one that waits for it.
type report struct {
	Progress string `json:"progress,omitempty"`
	Error    string `json:"error,omitempty"`
	Ready    bool   `json:"ready,omitempty"`
}

// startDetached runs this command line again in a session of its own, until that is ready.
func startDetached(ctx context.Context, executable string, dir state.Dir, progress io.Writer) error {
	if err := os.MkdirAll(dir.Path("logs"), 0o700); err != nil {
		return fmt.Errorf("make the state folder: %w", err)
	}
	log, err := os.OpenFile(dir.Path("logs", "up.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	reports, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reports.Close()
	cmd := &exec.Cmd{
		Path: executable, Args: append(os.Args[:len(os.Args):len(os.Args)], "--"+detachedFlag), Stdout: log, Stderr: log,
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()
	for decoder := json.NewDecoder(reports); ; {
		var r report
		if err := decoder.Decode(&r); err != nil {
			return fmt.Errorf("slipway up ended (%w): see %s", errors.Join(ctx.Err(), cmd.Wait()), log.Name())
		}
		switch {
		case r.Ready:
			return nil
		case r.Error != "":
			_ = cmd.Wait() // so that its lock is free for the next try
			return errors.Join(ctx.Err(), errors.New(r.Error))
		}
		fmt.Fprint(progress, r.Progress)
	}
}

func runDetached(ctx context.Context, config up.Config) error {
	syscall.CloseOnExec(reportFD)
	pipe := reporter{os.NewFile(reportFD, "reports")}
	config.Progress = pipe
	config.Ready = func() {
		pipe.send(report{Ready: true})
		pipe.file.Close()
	}
	err := up.Run(ctx, config)
	if err != nil {
		pipe.send(report{Error: err.Error()})
	}
	return err
}

type reporter struct{ file *os.File }

func (r reporter) send(message report) {
	_ = json.NewEncoder(r.file).Encode(message) //nolint:errchkjson // nobody may be listening any more
}

func (r reporter) Write(p []byte) (int, error) {
	r.send(report{Progress: string(p)})
	return len(p), nil
}
