package helm

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

// errorOutput keeps the start of Helm's error, and drops the warnings before it.
type errorOutput struct{ text []byte }

const errorPrefix = "Error: "

func (o *errorOutput) addLine(line []byte) {
	if len(o.text) > 0 || bytes.HasPrefix(line, []byte(errorPrefix)) {
		o.text = append(o.text, line[:min(len(line), maxErrorBytes-len(o.text))]...)
	}
}

// explain returns Helm's error as one line, or else exitErr.
func (o *errorOutput) explain(exitErr error) error {
	if exitErr == nil {
		return nil
	}
	if len(o.text) == 0 {
		return fmt.Errorf("helm ended with %w", exitErr)
	}
	message := strings.Join(strings.Fields(strings.TrimPrefix(string(o.text), errorPrefix)), " ")
	switch {
	case strings.Contains(message, "no space left on device"):
		message += " (a repository's index and its chart can take 16 MB together: use an oci:// repository)"
	case strings.HasSuffix(message, "403 Forbidden"):
		message += " (the server needs a login, or has a private address: ask the operator for --egress-allow)"
	}
	return errors.New(message)
}
