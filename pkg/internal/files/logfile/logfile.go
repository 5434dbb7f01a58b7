// Package logfile writes a log that is rotated by size and age, and that can be read while it is written.
//
// A rotated file, called a backup, lies beside the log and is named after the time of its rotation in UTC: k3s.log
// becomes k3s-2006-01-02T15-04-05.000.log.
//
// The package does not use lumberjack, which refuses an entry that is larger than a file, overwrites a backup after two
// rotations in one millisecond, and removes backups in a goroutine, while a reader may be listing them.
package logfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	day              = 24 * time.Hour
	backupTimeFormat = "-2006-01-02T15-04-05.000"
)

// Retention limits the size and age of a Log.
type Retention struct {
	// MaxSizeMB is the size at which the file is rotated. A value below 1 counts as 1.
	MaxSizeMB int
	// MaxBackups is how many backups are kept.
	MaxBackups int
	// MaxAgeDays is how long backups are kept. If it is set, the file is also rotated daily.
	MaxAgeDays int
}

// Log is a rotated log. It is safe for concurrent use.
type Log struct {
	path string

	mu        sync.Mutex
	retention Retention
	// file is nil before the first write, after Close, and while the file cannot be opened.
	file       *os.File
	size       int64
	lastExpiry time.Time
	// lastRotation is the time in the newest backup's name, in Unix milliseconds.
	lastRotation int64
	// written is closed at the next write. It is nil while no reader is waiting.
	written chan struct{}
}

// New returns the log at path. The file is created at the first write.
func New(path string, retention Retention) *Log {
	l := &Log{path: path}
	l.SetRetention(retention)
	return l
}

// SetRetention changes the limits, and applies them at once.
func (l *Log) SetRetention(retention Retention) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.retention != retention {
		l.retention = retention
		l.expire(time.Now())
	}
}

// Write appends p, and never splits it between files, even if it is larger than MaxSizeMB. Write drops what it cannot
// write and reports no error, because a program whose output is piped to the log would die of SIGPIPE.
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.retention.MaxAgeDays > 0 && now.Truncate(day).After(l.lastExpiry) {
		l.expire(now)
	}
	if l.file == nil && errors.Is(l.open(), os.ErrPermission) {
		l.rotate() // Another user, such as root, has created the file.
	}
	if l.size > 0 && l.size+int64(len(p)) > int64(max(l.retention.MaxSizeMB, 1))<<20 {
		l.rotate()
		l.expire(now)
	}

	n, _ := l.file.Write(p) // A nil file returns an error.
	l.size += int64(n)
	if l.written != nil {
		close(l.written)
		l.written = nil
	}
	return len(p), nil
}

// Close closes the file. A later Write opens it again.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closeFile()
}

// Expire applies the limits now. Write does that too, so Expire is for a log that is rarely written.
func (l *Log) Expire(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expire(now)
}

// open opens the file for appending. If it fails, file is nil and size is zero.
func (l *Log) open() (err error) {
	_ = os.MkdirAll(filepath.Dir(l.path), 0o755)
	l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	l.size, _ = l.file.Seek(0, io.SeekEnd)
	return err
}

func (l *Log) closeFile() error {
	if l.file == nil {
		return nil
	}
	err := l.file.Close()
	l.file = nil
	return err
}

// rotate turns the file into a backup and opens a new one. If the rename fails, the file stays closed, so that it
// cannot outgrow its limit.
func (l *Log) rotate() {
	_ = l.closeFile()
	l.lastRotation = max(time.Now().UnixMilli(), l.lastRotation+1) // Every backup needs a name of its own.
	backup := l.stem() + time.UnixMilli(l.lastRotation).UTC().Format(backupTimeFormat) + filepath.Ext(l.path)
	if err := os.Rename(l.path, backup); err == nil || errors.Is(err, os.ErrNotExist) {
		_ = l.open() // The next write tries again.
	}
}

// expire does the daily rotation, and removes the backups that are too old or too many.
func (l *Log) expire(now time.Time) {
	l.lastExpiry = now
	maxAge := time.Duration(l.retention.MaxAgeDays) * day
	if maxAge > 0 && writtenBefore(l.path, now.Truncate(day)) {
		l.rotate()
	}

	backups := l.backups()
	for i, backup := range backups {
		tooOld := maxAge > 0 && writtenBefore(backup, now.Add(-maxAge))
		if tooOld || len(backups)-i > l.retention.MaxBackups {
			_ = os.Remove(backup)
		}
	}
}

// writtenBefore reports whether a file has content, and was last written before the given time.
func writtenBefore(path string, limit time.Time) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0 && info.ModTime().Before(limit)
}

// backups returns the paths of the backups, oldest first. os.ReadDir sorts by name, which is the order of rotation.
func (l *Log) backups() (paths []string) {
	dir := filepath.Dir(l.path)
	entries, _ := os.ReadDir(dir)
	prefix := filepath.Base(l.stem()) + "-2" // the first digit of the year
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// stem returns the log's path without its extension.
func (l *Log) stem() string { return strings.TrimSuffix(l.path, filepath.Ext(l.path)) }
