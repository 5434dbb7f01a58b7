// Package linewriter splits the output of a child process into lines of a bounded length.
package linewriter

import (
	"bytes"
	"io"
)

// New returns a writer that calls handle with each complete line, including its newline. A line of over limit bytes
// is cut there, and so has no newline. handle must not keep or change the line.
//
// The writer never fails, because a failed write would end the child process with SIGPIPE. It is not safe for
// concurrent use.
func New(limit int, handle func(line []byte)) io.Writer {
	return &writer{limit: limit, handle: handle}
}

type writer struct {
	limit  int
	handle func(line []byte)
	// partial is the start of a line whose end has not been written yet.
	partial []byte
}

func (w *writer) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		complete := line[len(line)-1] == '\n'
		line = line[:min(len(line), w.limit-len(w.partial))]
		if len(w.partial) > 0 || !complete {
			w.partial = append(w.partial, line...)
			line = w.partial
		}
		if complete {
			w.handle(line)
			w.partial = nil
		}
	}
	return len(p), nil
}
