package logfile

import (
	"context"
	"io"
	"os"
	"slices"
)

// All asks Copy for every line.
const All = -1

// Copy writes the last lines of the log to w, including lines in backups. With follow, it then copies new lines until
// ctx ends, and calls flush each time that it has caught up.
func (l *Log) Copy(ctx context.Context, w io.Writer, lines int, follow bool, flush func()) error {
	var last *os.File // the newest file that has been read to its end
	defer func() { last.Close() }()
	for first := true; ; first = false {
		files, written := l.openAfter(last)
		if first && lines != All {
			seekToLast(files, lines)
		}
		if last != nil {
			files = slices.Insert(files, 0, last)
		}
		var err error
		for i, f := range files {
			if err == nil {
				_, err = io.Copy(w, f)
			}
			last = f
			if i < len(files)-1 {
				f.Close()
			}
		}
		if err != nil || !follow {
			return err
		}
		flush()
		select {
		case <-ctx.Done():
			return nil
		case <-written:
		}
	}
}

// openAfter opens the files that are newer than last, oldest first, and returns a channel that is closed at the next
// write. It holds the lock, so that no rotation happens in between.
func (l *Log) openAfter(last *os.File) (files []*os.File, written <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.written == nil {
		l.written = make(chan struct{})
	}
	lastInfo, _ := last.Stat()
	isLast := func(path string) bool {
		info, _ := os.Stat(path)
		return os.SameFile(info, lastInfo) // false if either is nil
	}
	if isLast(l.path) {
		return nil, l.written
	}
	paths := append(l.backups(), l.path)
	for _, path := range paths[slices.IndexFunc(paths, isLast)+1:] {
		if f, err := os.Open(path); err == nil {
			files = append(files, f)
		}
	}
	return files, l.written
}

// seekToLast seeks in each file, so that reading the files in order gives only the last lines.
func seekToLast(files []*os.File, lines int) {
	buf := make([]byte, 64<<10)
	newlines := lines + 1 // The extra one ends the line before the first line that is wanted.
	for _, f := range slices.Backward(files) {
		offset, _ := f.Seek(0, io.SeekEnd)
		for offset > 0 && newlines > 0 {
			block := buf[:min(offset, int64(len(buf)))]
			if _, err := f.ReadAt(block, offset-int64(len(block))); err != nil {
				break
			}
			for i := len(block) - 1; i >= 0; i-- {
				if block[i] == '\n' {
					newlines--
				}
				if newlines == 0 {
					break
				}
				offset--
			}
		}
		_, _ = f.Seek(offset, io.SeekStart)
	}
}
