package k3s

import (
	"bytes"
	"io"
	"regexp"
)

// Even with no agent, k3s dials a tunnel to the kubernetes Endpoints, every three seconds. Nothing needs that
// one, and a sandbox has no way there.
var ownTunnel = regexp.MustCompile(`^time="[^"]*" level=\w+ msg="(Connecting to proxy"|(Failed to connect to proxy|Remotedialer proxy error).*network is unreachable)`)

// quiet passes on all lines but those of ownTunnel. k3s writes each of them at once, so one that a read has
// cut in two is rare, and passes.
type quiet struct{ io.Writer }

func (q quiet) Write(p []byte) (int, error) {
	kept := make([]byte, 0, len(p))
	for line := range bytes.Lines(p) {
		if line[len(line)-1] != '\n' || !ownTunnel.Match(line) {
			kept = append(kept, line...)
		}
	}
	_, err := q.Writer.Write(kept)
	return len(p), err
}
