package children

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"
)

const maxLogSize = 10 << 20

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
	if info, err := os.Stat(string(l)); err != nil || info.Size() <= limit {
		return nil // it has not been written yet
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

func (l logFile) lastLine() string {
	content, _ := os.ReadFile(string(l))
	content = bytes.TrimSpace(content)
	line := content[bytes.LastIndexByte(content, '\n')+1:]
	return string(line[:min(len(line), 300)])
}
