// Package logfile is a log that is rotated and bounded, and that can be read while it is written.
package logfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"
)

const day = 24 * time.Hour

// Retention bounds a Log.
type Retention struct {
	// MaxSizeMB is the size at which a file is rotated.
	MaxSizeMB int
	// MaxBackups is how many rotated files are kept.
	MaxBackups int
	// MaxAgeDays, unless it is zero, is how long they are kept. The file is then rotated daily too.
	MaxAgeDays int
}

// Log is safe for concurrent use.
type Log struct {
	path string

	mu        sync.Mutex
	retention Retention
	file      *lumberjack.Logger
	expired   time.Time
	burst     struct {
		millisecond int64
		bytes       int
	}
	// written is closed at the next write. It is nil while nobody waits for that.
	written chan struct{}
}

// New returns the log at path, which is made at the first write.
func New(path string, retention Retention) *Log {
	l := &Log{path: path}
	l.SetRetention(retention)
	return l
}

// SetRetention changes the bounds.
func (l *Log) SetRetention(retention Retention) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil && l.retention == retention {
		return
	}
	if l.file != nil {
		l.file.Close()
	}
	defer l.expire(time.Now())
	l.retention = retention
	l.file = &lumberjack.Logger{Filename: l.path, MaxSize: retention.MaxSizeMB, MaxBackups: retention.MaxBackups}
}

// Write keeps p in one file. It never fails: it drops what it cannot write, since a failed write to
// its log would end a program with SIGPIPE.
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); l.retention.MaxAgeDays > 0 && now.Truncate(day).After(l.expired) {
		l.expire(now)
	}
	if len(p) > l.file.MaxSize<<20 {
		l.file.MaxSize = len(p)>>20 + 1 // for this one entry, which gets a file of its own
		defer func() { l.file.MaxSize = l.retention.MaxSizeMB }()
	}
	// A rotated file is named by the millisecond, so a second rotation within one would overwrite it.
	if time.Now().UnixMilli() == l.burst.millisecond && l.burst.bytes+len(p) > l.retention.MaxSizeMB<<20 {
		time.Sleep(time.Millisecond)
	}
	_, _ = l.file.Write(p)
	if now := time.Now().UnixMilli(); now != l.burst.millisecond {
		l.burst.millisecond, l.burst.bytes = now, 0
	}
	l.burst.bytes += len(p)
	if l.written != nil {
		close(l.written)
		l.written = nil
	}
	return len(p), nil
}

// Close closes the file.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.file.Close()
}

// Expire applies the bounds to a log that may not have been written for long.
func (l *Log) Expire(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expire(now)
}

func (l *Log) expire(now time.Time) {
	l.expired = now
	if info, err := os.Stat(l.path); err == nil && l.retention.MaxAgeDays > 0 && info.Size() > 0 && info.ModTime().Before(now.Truncate(day)) {
		_ = l.file.Rotate()
	}
	backups := l.backups()
	for i, backup := range backups {
		info, err := os.Stat(backup)
		tooOld := err == nil && l.retention.MaxAgeDays > 0 && now.Sub(info.ModTime()) > time.Duration(l.retention.MaxAgeDays)*day
		if tooOld || len(backups)-i > l.retention.MaxBackups {
			_ = os.Remove(backup)
		}
	}
}

// backups returns the rotated files, oldest first. Their names hold the time of their rotation.
func (l *Log) backups() []string {
	entries, _ := os.ReadDir(filepath.Dir(l.path))
	prefix := strings.TrimSuffix(filepath.Base(l.path), filepath.Ext(l.path)) + "-2" // the first digit of the year
	var paths []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(filepath.Dir(l.path), entry.Name()))
		}
	}
	slices.Sort(paths)
	return paths
}
