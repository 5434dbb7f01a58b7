package rollout

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/store"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

func TestChoose(t *testing.T) {
	versions := &catalog.Catalog{Channels: []catalog.Channel{
		{Name: "stable", Version: "v1.35.2"}, {Name: "next", Version: "v1.36.0"},
	}}
	for _, v := range []string{"v1.35.1", "v1.35.2", "v1.36.0", "v1.37.0"} {
		versions.Versions = append(versions.Versions, catalog.Version{Version: v, Binary: "/" + v})
	}
	release := func(version, channel string) state.Release {
		return state.Release{Version: version, Binary: "/" + version, Channel: channel}
	}
	for name, c := range map[string]struct {
		version, channel string
		current          state.Release
		served           string
		want             state.Release
		refusal          string
	}{
		"a channel picks": {channel: "stable", want: release("v1.35.2", "stable")},
		"a pin beats the channel": {
			version: "v1.35.1", channel: "gone",
			want: release("v1.35.1", ""),
		},
		"a channel that moved is not run": {
			channel: "stable", current: release("v1.35.1", "stable"), served: "v1.35.1",
			want: release("v1.35.1", "stable"),
		},
		"another channel picks again": {
			channel: "next", current: release("v1.35.2", "stable"), served: "v1.35.2",
			want: release("v1.36.0", "next"),
		},
		"so does unpinning": {
			channel: "stable", current: release("v1.35.1", ""), served: "v1.35.1",
			want: release("v1.35.2", "stable"),
		},
		"a delisted version runs on": {
			version: "v1.34.0", current: release("v1.34.0", ""), served: "v1.34.0",
			want: release("v1.34.0", ""),
		},
		"a moved binary is followed": {
			version: "v1.35.1", current: state.Release{Version: "v1.35.1", Binary: "/old"},
			want: release("v1.35.1", ""),
		},
		"a failed upgrade can be undone": {
			version: "v1.35.2", current: release("v1.36.0", ""), served: "v1.35.2",
			want: release("v1.35.2", ""),
		},
		"an unknown version": {version: "v9", refusal: v1alpha1.ReasonUnknownVersion},
		"an unknown channel": {channel: "lts", refusal: v1alpha1.ReasonUnknownChannel},
		"a downgrade": {
			version: "v1.35.1", current: release("v1.35.2", ""), served: "v1.35.2",
			want: release("v1.35.2", ""), refusal: v1alpha1.ReasonVersionRefused,
		},
		"a skipped minor": {
			version: "v1.37.0", current: release("v1.35.2", ""), served: "v1.35.2",
			want: release("v1.35.2", ""), refusal: v1alpha1.ReasonVersionRefused,
		},
	} {
		t.Run(name, func(t *testing.T) {
			spec := v1alpha1.ClusterSpec{Version: c.version, Channel: c.channel}
			got, err := Choose(versions, spec, c.current, c.served)
			require.Equal(t, c.want, got)
			require.Equal(t, c.refusal, reconcile.StateOf(err).Reason)
		})
	}
}

func TestATurnThatIsNotNeededGoesToTheNextCluster(t *testing.T) {
	var enqueued []kcpwatch.Key
	l := &limiter{size: 1, updating: sets.New[kcpwatch.Key]()}
	l.enqueue = func(key kcpwatch.Key) { enqueued = append(enqueued, key) }
	a, b, c := kcpwatch.Key{Name: "a"}, kcpwatch.Key{Name: "b"}, kcpwatch.Key{Name: "c"}
	granted := []bool{l.acquire(a, false), l.acquire(a, false), l.acquire(b, false), l.acquire(c, false)}
	require.Equal(t, []bool{true, true, false, false}, granted)
	l.release(a)
	l.release(b) // it has gone to sleep meanwhile
	require.Equal(t, []kcpwatch.Key{b, c}, enqueued)
	require.True(t, l.acquire(c, false))
}

func TestOneWorkspaceCannotPauseAChannel(t *testing.T) {
	host := &scope.Host{KCP: &kcpwatch.Watcher{}, Store: store.New(state.Dir(t.TempDir()), nil, nil)}
	versions := &catalog.Catalog{Channels: []catalog.Channel{{Name: "stable", Version: "v2"}}}
	host.Catalog.Store(versions)
	failures, err := loadFailures(host, 2)
	require.NoError(t, err)
	failures.record("stable", "v2", "one")
	failures.record("stable", "v2", "one")
	require.NoError(t, failures.CheckPaused("stable"))
	failures.record("stable", "v2", "two")

	failures, err = loadFailures(host, 2)
	require.NoError(t, err)
	require.ErrorContains(t, failures.CheckPaused("stable"), "v2 did not come up in 2")
	versions.Channels[0].Version = "v3"
	require.NoError(t, failures.CheckPaused("stable"))
}
