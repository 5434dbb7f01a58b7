package logging

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/cache"
)

func TestAnInformerThatHasBeenStoppedLogsNoError(t *testing.T) {
	var log strings.Builder
	Setup(&log, Text, nil)
	ctx, cancel := context.WithCancel(t.Context())
	cache.DefaultWatchErrorHandler(ctx, &cache.Reflector{}, errors.New("before"))
	cancel()
	cache.DefaultWatchErrorHandler(ctx, &cache.Reflector{}, errors.New("after"))
	require.Contains(t, log.String(), "before")
	require.NotContains(t, log.String(), "after")
}
