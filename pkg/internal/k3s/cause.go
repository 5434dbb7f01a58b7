package k3s

import (
	"bytes"
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

const maxLine = 1000

// fatalLine matches the last words of k3s, of a Kubernetes component, and of the Go runtime.
var fatalLine = regexp.MustCompile(
	`^time="[^"]*" level=(?:fatal msg=|error msg=("Shutdown request received.*))(.*)|^F\d{4} [^\]]*\] (.*)|^Error: (.*)|^((?:panic|fatal error): .*)`)

var errorLine = regexp.MustCompile(`^time="[^"]*" level=error msg=(.*)|^E\d{4} [^\]]*\] (.*)`)

// abandoned matches what the apiserver logs of a request whose client has left, as the keeper's own probes do.
var abandoned = regexp.MustCompile(`Post-timeout activity|Timeout or abort while handling|http: Handler timeout|context canceled`)

// causeWriter picks from k3s's output the first line that says why it is ending.
type causeWriter struct {
	mu    sync.Mutex
	line  []byte
	cause string
	// complaint is the last error, which may say why a k3s that runs does not serve.
	complaint string
}

func (w *causeWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rest := p; len(rest) > 0 && w.cause == ""; {
		part, after, ended := bytes.Cut(rest, []byte{'\n'})
		w.line = append(w.line, part[:min(len(part), maxLine-len(w.line))]...)
		if ended {
			w.cause = textOf(fatalLine, w.line)
			if len(w.line) > 0 && w.line[0] != 'I' && !abandoned.Match(w.line) { // most lines are information
				w.complaint = cmp.Or(textOf(errorLine, w.line), w.complaint)
			}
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

func (w *causeWriter) lastComplaint() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.complaint
}

func textOf(pattern *regexp.Regexp, line []byte) string {
	match := pattern.FindStringSubmatch(string(line))
	if match == nil {
		return ""
	}
	cause := strings.Join(match[1:], "")
	if unquoted, err := strconv.Unquote(cause); err == nil {
		cause = unquoted
	}
	// It may repeat a tenant's setting, and ends up on the operator's terminal.
	words := strings.FieldsFunc(strings.ToValidUTF8(cause, ""), func(r rune) bool { return unicode.In(r, unicode.White_Space, unicode.Cc, unicode.Bidi_Control) })
	return strings.Join(words, " ")
}
