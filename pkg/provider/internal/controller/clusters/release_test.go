package clusters

import (
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestChooseRelease(t *testing.T) {
	versions := &catalog.Catalog{Channels: []catalog.Channel{{Name: "stable", Version: "v1.35.2"}, {Name: "next", Version: "v1.36.0"}}}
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
		"a channel picks":                 {channel: "stable", want: release("v1.35.2", "stable")},
		"a pin beats the channel":         {version: "v1.35.1", channel: "gone", want: release("v1.35.1", "")},
		"a channel that moved is not run": {channel: "stable", current: release("v1.35.1", "stable"), served: "v1.35.1", want: release("v1.35.1", "stable")},
		"another channel picks again":     {channel: "next", current: release("v1.35.2", "stable"), served: "v1.35.2", want: release("v1.36.0", "next")},
		"so does unpinning":               {channel: "stable", current: release("v1.35.1", ""), served: "v1.35.1", want: release("v1.35.2", "stable")},
		"a delisted version runs on":      {version: "v1.34.0", current: release("v1.34.0", ""), served: "v1.34.0", want: release("v1.34.0", "")},
		"a moved binary is followed":      {version: "v1.35.1", current: state.Release{Version: "v1.35.1", Binary: "/old"}, want: release("v1.35.1", "")},
		"a failed upgrade can be undone":  {version: "v1.35.2", current: release("v1.36.0", ""), served: "v1.35.2", want: release("v1.35.2", "")},
		"an unknown version":              {version: "v9", refusal: v1alpha1.ReasonUnknownVersion},
		"an unknown channel":              {channel: "lts", refusal: v1alpha1.ReasonUnknownChannel},
		"a downgrade":                     {version: "v1.35.1", current: release("v1.35.2", ""), served: "v1.35.2", want: release("v1.35.2", ""), refusal: v1alpha1.ReasonVersionRefused},
		"a skipped minor":                 {version: "v1.37.0", current: release("v1.35.2", ""), served: "v1.35.2", want: release("v1.35.2", ""), refusal: v1alpha1.ReasonVersionRefused},
	} {
		t.Run(name, func(t *testing.T) {
			got, refused := chooseRelease(versions, v1alpha1.ClusterSpec{Version: c.version, Channel: c.channel}, c.current, c.served)
			require.Equal(t, c.want, got)
			if refused == nil {
				refused = &verdict{}
			}
			require.Equal(t, c.refusal, refused.Reason)
		})
	}
}

func TestUpdatesTakeTurns(t *testing.T) {
	var requeued []kcpwatch.Key
	u := &updates{file: t.TempDir() + "/channels.json", atOnce: 1, requeue: func(key kcpwatch.Key) { requeued = append(requeued, key) }}
	require.NoError(t, u.load())
	a, b, c := kcpwatch.Key{Name: "a"}, kcpwatch.Key{Name: "b"}, kcpwatch.Key{Name: "c"}
	require.Equal(t, []bool{true, true, false, false}, []bool{u.take(a, false), u.take(a, false), u.take(b, false), u.take(c, false)})
	u.give(a)
	u.give(b) // it has gone to sleep meanwhile
	require.Equal(t, []kcpwatch.Key{b, c}, requeued)
	require.True(t, u.take(c, false))
}

func TestOneWorkspaceCannotPauseAChannel(t *testing.T) {
	versions := &catalog.Catalog{Channels: []catalog.Channel{{Name: "stable", Version: "v2"}}}
	u := &updates{file: t.TempDir() + "/channels.json", tolerated: 2, paused: func() {}}
	require.NoError(t, u.load())
	u.fail("stable", "v2", kcpwatch.Key{LogicalCluster: "one", Name: "a"})
	u.fail("stable", "v2", kcpwatch.Key{LogicalCluster: "one", Name: "b"})
	require.Empty(t, u.whyPaused(versions, "stable"))
	u.fail("stable", "v2", kcpwatch.Key{LogicalCluster: "two", Name: "a"})
	require.NoError(t, u.load())
	require.Contains(t, u.whyPaused(versions, "stable"), "v2 did not come up in 2")
	versions.Channels[0].Version = "v3"
	require.Empty(t, u.whyPaused(versions, "stable"))
}
