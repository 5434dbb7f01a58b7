package k3s

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"slipway.dev/slipway/pkg/internal/process/linewriter"
)

// This file reads what k3s writes to its standard output and error.

const (
	maxErrorLine = 1000
	// maxAuditEvent is above the size of any single object. Only a long list, at the level RequestResponse, exceeds it.
	maxAuditEvent = 8 << 20
)

var (
	// fatalLine matches the lines with which k3s, a Kubernetes component and the Go runtime exit.
	fatalLine = regexp.MustCompile(`^time="[^"]*" level=(?:fatal msg=|error msg=("Shutdown request received.*))(.*)` +
		`|^F\d{4} [^\]]*\] (.*)|^Error: (.*)|^((?:panic|fatal error): .*)`)
	errorLine = regexp.MustCompile(`^time="[^"]*" level=error msg=(.*)|^E\d{4} [^\]]*\] (.*)`)
	// canceledRequest matches what the apiserver logs when a client disconnects, as the keeper's own probes do.
	canceledRequest = regexp.MustCompile(
		`Post-timeout activity|Timeout or abort while handling|http: Handler timeout|context canceled`)
	// tunnelNoise matches k3s's attempts to dial a tunnel to the kubernetes Endpoints. It makes one every three
	// seconds, even with no agent. Nothing needs that tunnel, and the sandbox has no route there.
	tunnelNoise = regexp.MustCompile(`^time="[^"]*" level=\w+ msg="` +
		`(Connecting to proxy"|(Failed to connect to proxy|Remotedialer proxy error).*network is unreachable)`)
)

// errorRecorder keeps the two messages from k3s's log that explain a failure.
type errorRecorder struct {
	mu sync.Mutex
	// fatal is the first message that says why k3s exits.
	fatal string
	// last is the last error before that. It may say why a k3s that runs does not serve.
	last string
}

func (r *errorRecorder) writer() io.Writer { return linewriter.New(maxErrorLine, r.record) }

func (r *errorRecorder) record(line []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fatal != "" {
		return
	}
	r.fatal = messageOf(fatalLine, line)
	if line[0] != 'I' && !canceledRequest.Match(line) { // most lines are klog's Info, and need no matching
		r.last = cmp.Or(messageOf(errorLine, line), r.last)
	}
}

func (r *errorRecorder) get() (fatal, last string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fatal, r.last
}

// messageOf returns what a pattern's groups match, as one line, or "".
func messageOf(pattern *regexp.Regexp, line []byte) string {
	match := pattern.FindStringSubmatch(string(line))
	if match == nil {
		return ""
	}
	message := strings.Join(match[1:], "")
	if unquoted, err := strconv.Unquote(message); err == nil {
		message = unquoted
	}
	// The message may quote a tenant's setting, and is shown on the operator's terminal.
	words := strings.FieldsFunc(strings.ToValidUTF8(message, ""), func(r rune) bool {
		return unicode.In(r, unicode.White_Space, unicode.Cc, unicode.Bidi_Control)
	})
	return strings.Join(words, " ")
}

// tunnelNoiseFilter drops the lines that match tunnelNoise. It buffers nothing, so a line that is split between two
// writes passes. That is rare, because k3s writes each line at once.
type tunnelNoiseFilter struct{ next io.Writer }

func (f tunnelNoiseFilter) Write(p []byte) (int, error) {
	kept := make([]byte, 0, len(p))
	for line := range bytes.Lines(p) {
		if line[len(line)-1] != '\n' || !tunnelNoise.Match(line) {
			kept = append(kept, line...)
		}
	}
	_, err := f.next.Write(kept)
	return len(p), err
}

// splitAuditLog returns a writer for k3s's standard output, which sends audit events to audit and other lines to log.
// The apiserver writes its audit log there, so that the log is kept outside the sandbox and outlives the slot.
func splitAuditLog(audit, log io.Writer) io.Writer {
	return linewriter.New(maxAuditEvent, func(line []byte) {
		if line[len(line)-1] != '\n' {
			line = closeTruncatedEvent(line)
		}
		to := log
		if bytes.HasPrefix(line, []byte(`{"kind":"Event"`)) {
			to = audit
		}
		_, _ = to.Write(line) // a log drops what it cannot write
	})
}

// closeTruncatedEvent turns an event that was cut off into valid JSON without its objects. Those come after the fields
// that say who did what.
func closeTruncatedEvent(event []byte) []byte {
	for _, field := range []string{`,"requestObject":`, `,"responseObject":`} {
		if head, _, found := bytes.Cut(event, []byte(field)); found {
			return fmt.Appendln(nil, string(head)+`,"annotations":{"audit.k8s.io/truncated":"true"}}`)
		}
	}
	return append(slices.Clip(event), '\n')
}
