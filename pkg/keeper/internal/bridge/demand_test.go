package bridge

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestESOLingersAfterTheLastThingThatNeedsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, began := newDemand(), time.Now()
		called := d.call()
		require.True(t, d.await(t.Context()))
		time.AfterFunc(time.Hour, called)
		time.AfterFunc(time.Hour+linger/2, func() { d.object("a", true); d.object("a", true); d.object("b", true) })
		time.AfterFunc(2*time.Hour, func() { d.object("a", false) })
		time.AfterFunc(3*time.Hour, func() { d.object("b", false) })
		d.awaitNone(t.Context())
		require.Equal(t, 3*time.Hour+linger, time.Since(began))
	})
}
