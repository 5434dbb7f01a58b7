package up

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
)

// reportFD is the pipe on which the detached process reports to the process that started it.
const reportFD = 3

// report is one message on that pipe.
type report struct {
	Progress string `json:"progress,omitempty"`
	Error    string `json:"error,omitempty"`
	Ready    bool   `json:"ready,omitempty"`
}

// StartDetached runs a command line that calls RunDetached, in a session of its own. It returns when that instance is
// ready, and leaves it running.
func StartDetached(ctx context.Context, dir state.Dir, executable string, args []string, progress io.Writer) error {
	if err := os.MkdirAll(dir.Path("logs"), 0o700); err != nil {
		return fmt.Errorf("make the state folder: %w", err)
	}
	log, err := os.OpenFile(dir.Path("logs", "up.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reader.Close()

	cmd := &exec.Cmd{
		Path:        executable,
		Args:        args,
		Stdout:      log,
		Stderr:      log,
		ExtraFiles:  []*os.File{writer},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = cmd.Start()
	writer.Close()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()

	decoder := json.NewDecoder(reader)
	for {
		var r report
		switch err := decoder.Decode(&r); {
		case err != nil:
			return fmt.Errorf("slipway up ended (%w): see %s", errors.Join(ctx.Err(), cmd.Wait()), log.Name())
		case r.Ready:
			return nil
		case r.Error != "":
			_ = cmd.Wait() // so that the instance's lock is free for the next try
			return errors.Join(ctx.Err(), errors.New(r.Error))
		}
		fmt.Fprint(progress, r.Progress)
	}
}

// RunDetached is Run, in the process that StartDetached has started. It sets config.Progress and config.Ready.
func RunDetached(ctx context.Context, config Config) error {
	syscall.CloseOnExec(reportFD)
	parent := reporter{os.NewFile(reportFD, "reports")}
	config.Progress = parent
	config.Ready = func() {
		parent.send(report{Ready: true})
		parent.pipe.Close()
	}
	err := Run(ctx, config)
	if err != nil {
		parent.send(report{Error: err.Error()})
	}
	return err
}

// reporter sends reports. As an io.Writer, it reports progress.
type reporter struct{ pipe *os.File }

func (r reporter) send(message report) {
	_ = json.NewEncoder(r.pipe).Encode(message) //nolint:errchkjson // the parent may have exited
}

func (r reporter) Write(p []byte) (int, error) {
	r.send(report{Progress: string(p)})
	return len(p), nil
}
