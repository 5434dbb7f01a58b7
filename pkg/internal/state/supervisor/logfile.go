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

func (l logFile) keepSmall(ctx context.Context) {
	for {
		if err := l.rotate(maxLogSize); err != nil {
			slog.Warn("rotate a log", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Minute):
		}
	}
}

// rotate copies and truncates, because the writer keeps the file open.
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

// size is 0 for a log that has not been written yet.
func (l logFile) size() int64 {
	info, err := os.Stat(string(l))
	if err != nil {
		return 0
	}
	return info.Size()
}

// lastWords returns the line that best says why a process ended, which began to write at the offset from.
// That is the last one, but for a Go program's crash, whose cause stands before its stacks.
func (l logFile) lastWords(from int64) string {
	content, _ := os.ReadFile(string(l))
	if from <= int64(len(content)) { // else it has been rotated
		content = content[from:]
	}
	line := crashLine.Find(content)
	if line == nil {
		content = bytes.TrimSpace(content)
		line = content[bytes.LastIndexByte(content, '\n')+1:]
	}
	return cmp.Or(string(line[:min(len(line), 300)]), "it wrote nothing")
}
