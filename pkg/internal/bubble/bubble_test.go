package bubble_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestHandleErrorDoesNotSleepInABubble(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		began := time.Now()
		utilruntime.HandleError(errors.New("the watch has failed"))
		require.Zero(t, time.Since(began))
	})
}
