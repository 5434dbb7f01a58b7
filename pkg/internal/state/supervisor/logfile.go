package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

const maxLogSize = 10 << 20

var crashLine = regexp.MustCompile(`(?m)^(?:panic|fatal error): .*`)

// logFile is the path of a log that a child appends to by itself.
type logFile string

func (l logFile) open() (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(string(l)), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(string(l), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// runRotation keeps the log under maxLogSize until ctx ends.
func (l logFile) runRotation(ctx context.Context) {
	wait.Until(func() {
		if err := l.rotate(maxLogSize); err != nil {
			slog.Warn("rotate a log", "error", err)
		}
	}, time.Minute, ctx.Done())
}

// rotate moves the content of a log that is over limit to a file ending in ".1". It copies and truncates instead of
// renaming, because the writer keeps the file open.
func (l logFile) rotate(limit int64) error {
	if l.size() <= limit {
		return nil
	}
	from, err := os.OpenFile(string(l), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(string(l)+".1", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer to.Close()
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	return from.Truncate(0)
}

// size returns the log's size, which is zero if the file does not exist yet.
func (l logFile) size() int64 { return fileinfo.Size(string(l)) }

// exitMessage returns the line that best says why a process exited. from is the offset at which the process began to
// write. The result is the last line, unless a Go program crashed: its cause comes before the stack traces.
func (l logFile) exitMessage(from int64) string {
	content, _ := os.ReadFile(string(l))
	if from <= int64(len(content)) { // Otherwise the log has been rotated.
		content = content[from:]
	}
	line := crashLine.Find(content)
	if line == nil {
		content = bytes.TrimSpace(content)
		line = content[bytes.LastIndexByte(content, '\n')+1:]
	}
	return cmp.Or(string(line[:min(len(line), 300)]), "it wrote nothing")
}
