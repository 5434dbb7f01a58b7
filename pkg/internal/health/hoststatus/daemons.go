package hoststatus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// ErrNoAnswer means that a provider or a front runs, but has not answered within Timeout.
var ErrNoAnswer = errors.New("does not answer")

// FrontMetrics returns the front's metrics, in the format that accept names, or nil if no front runs.
func FrontMetrics(ctx context.Context, dir state.Dir, accept string) ([]byte, error) {
	_, metrics, err := get(ctx, dir.FrontMetricsSocket(), "/metrics", accept)
	if err != nil {
		return nil, fmt.Errorf("the front %w: %w", ErrNoAnswer, err)
	}
	return metrics, nil
}

// CheckProvider returns an error that lists the provider's failing readiness checks. It returns nil if no provider
// runs.
func CheckProvider(ctx context.Context, dir state.Dir) error {
	code, report, err := get(ctx, dir.HealthSocket(), "/readyz", "text/plain")
	if err != nil {
		return fmt.Errorf("the provider %w: %w", ErrNoAnswer, err)
	}
	if code != http.StatusServiceUnavailable {
		return nil
	}

	var failures []string
	for line := range strings.Lines(string(report)) {
		if failure, failed := strings.CutPrefix(line, "[-]"); failed {
			failures = append(failures, strings.TrimSpace(failure))
		}
	}
	return errors.New("its check of " + strings.Join(failures, "; that of "))
}

// get sends a GET request over a Unix socket. It returns zero values, and no error, if no process serves the socket.
func get(ctx context.Context, socket, path, accept string) (code int, body []byte, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Timeout, fmt.Errorf("nothing came in %s", Timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://slipway"+path, nil)
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Accept", accept)

	// No connection is kept, because it could lead to a process that has since been replaced.
	transport := &http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return fdpass.DialStream(socket)
		},
	}
	response, err := transport.RoundTrip(request)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return 0, nil, nil
	}
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}
