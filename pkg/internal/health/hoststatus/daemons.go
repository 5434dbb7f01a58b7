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

// ErrNoAnswer is for a provider or a front that runs, and gives no answer in time.
var ErrNoAnswer = errors.New("does not answer")

// FrontMetrics returns the front's metrics, in the format that accept names. One of a release without metrics has none.
func FrontMetrics(ctx context.Context, dir state.Dir, accept string) ([]byte, error) {
	_, metrics, err := get(ctx, dir.FrontMetricsSocket(), "/metrics", accept)
	if err != nil {
		return nil, fmt.Errorf("the front %w: %w", ErrNoAnswer, err)
	}
	return metrics, nil
}

// CheckProvider says what the provider finds wrong with itself. One of a release that cannot be asked passes.
func CheckProvider(ctx context.Context, dir state.Dir) error {
	code, report, err := get(ctx, dir.HealthSocket(), "/readyz", "text/plain")
	if err != nil {
		return fmt.Errorf("the provider %w: %w", ErrNoAnswer, err)
	} else if code != http.StatusServiceUnavailable {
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

// get returns nothing, and no error, if no process serves the socket.
func get(ctx context.Context, socket, path, accept string) (code int, body []byte, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Timeout, fmt.Errorf("nothing came in %s", Timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://slipway"+path, nil)
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Accept", accept)
	// No connection is kept: it could be that of a process that has been replaced.
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return fdpass.DialStream(socket)
	}}
	response, err := transport.RoundTrip(request)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return 0, nil, nil
	} else if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}
