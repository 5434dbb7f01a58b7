package reconcile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestWhatEachErrorAsksOfTheQueue(t *testing.T) {
	stalled, waiting, polling := Stalled("S", "s"), Waiting("W", "w"), Polling("P", "p")
	conflict := apierrors.NewConflict(schema.GroupResource{}, "dev", io.EOF)
	for name, test := range map[string]struct {
		err        error
		reason     string
		retry, log bool
	}{
		"none":                     {},
		"stalled":                  {err: stalled, reason: "S"},
		"waiting":                  {err: waiting, reason: "W"},
		"polling":                  {err: polling, reason: "P", retry: true},
		"failed":                   {err: Failed(io.EOF, "F", "f"), reason: "F", retry: true, log: true},
		"plain":                    {err: io.EOF, retry: true, log: true},
		"wrapped":                  {err: fmt.Errorf("step: %w", stalled), reason: "S"},
		"conflict":                 {err: fmt.Errorf("write: %w", conflict), retry: true},
		"failed by a cancellation": {err: Failed(context.Canceled, "F", "f"), reason: "F", retry: true},
		"waiting hides no failure": {err: errors.Join(waiting, io.EOF), reason: "W", retry: true, log: true},
		"a retry hides no reason":  {err: errors.Join(ErrRetry, stalled), reason: "S", retry: true},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, test.reason, StateOf(test.err).Reason)
			require.Equal(t, test.retry, NeedsRetry(test.err), "retry")
			require.Equal(t, test.log, IsFailure(test.err), "log")
		})
	}
}
