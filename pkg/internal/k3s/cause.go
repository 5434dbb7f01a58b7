package k3s

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

const maxLine = 1000

// fatalLine matches the last words of k3s, of a Kubernetes component, and of the Go runtime.
var fatalLine = regexp.MustCompile(
	`^time="[^"]*" level=(?:fatal msg=|error msg=("Shutdown request received.*))(.*)|^F\d{4} [^\]]*\] (.*)|^Error: (.*)|^((?:panic|fatal error): .*)`)

// causeWriter picks from k3s's output the first line that says why it is ending.
type causeWriter struct {
	mu    sync.Mutex
	line  []byte
	cause string
}

func (w *causeWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rest := p; len(rest) > 0 && w.cause == ""; {
		part, after, ended := bytes.Cut(rest, []byte{'\n'})
		w.line = append(w.line, part[:min(len(part), maxLine-len(w.line))]...)
		if ended {
			w.cause = causeIn(string(w.line))
			w.line = w.line[:0]
		}
		rest = after
	}
	return len(p), nil
}

func (w *causeWriter) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cause
}

func causeIn(line string) string {
	match := fatalLine.FindStringSubmatch(line)
	if match == nil {
		return ""
	}
	cause := strings.Join(match[1:], "")
	if unquoted, err := strconv.Unquote(cause); err == nil {
		cause = unquoted
	}
	return strings.ToValidUTF8(strings.Join(strings.Fields(cause), " "), "")
}
