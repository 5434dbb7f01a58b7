package kube

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestUntilOutlastsARestartAndSeesADeletion(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		server := &fakeServer{}
		server.setObjects("10", versions{"a": "5"})
		var seen []string
		result := make(chan error, 1)
		go func() {
			_, err := server.client().WaitFor(t.Context(), "a", func(obj *corev1.ConfigMap) (bool, error) {
				if obj != nil {
					seen = append(seen, obj.ResourceVersion)
				}
				return obj == nil, nil
			})
			result <- err
		}()
		synctest.Wait()
		server.changes.Modify(rawObject("a", "11"))
		server.setObjects("4", versions{"a": "3"}) // kcp comes back from a backup
		server.changes.Stop()
		<-time.After(time.Second)
		synctest.Wait()
		server.changes.Delete(rawObject("a", "6"))

		require.NoError(t, <-result)
		require.Equal(t, []string{"5", "11", "3"}, seen)
	})
}

func TestUntilReturnsWhyItStopped(t *testing.T) {
	var (
		unauthorized = apierrors.NewUnauthorized("expired")
		unavailable  = apierrors.NewServiceUnavailable("restarting")
		refused      = errors.New("refused")
	)
	for name, test := range map[string]struct {
		serverErr, doneErr, want error
		timesOut                 bool
	}{
		"a 401":                 {serverErr: unauthorized, want: unauthorized},
		"an outage":             {serverErr: unavailable, want: unavailable, timesOut: true},
		"the condition's error": {doneErr: refused, want: refused},
		"a timeout":             {want: context.DeadlineExceeded, timesOut: true},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				server := &fakeServer{err: test.serverErr}
				server.setObjects("10", nil)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				_, err := server.client().WaitFor(ctx, "a", func(*corev1.ConfigMap) (bool, error) {
					return false, test.doneErr
				})
				require.ErrorIs(t, err, test.want)
				require.Equal(t, test.timesOut, errors.Is(err, context.DeadlineExceeded))
			})
		})
	}
}
