package kube

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAWorkspaceIsSafeInAURL(f *testing.F) {
	for _, seed := range []string{"root:team", ":root", "*", "root/../other", "root?a", "root%2Fa", "root\n", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		workspace, err := ParseWorkspace(text)
		if err != nil {
			return
		}
		host := "https://kcp.test" + workspace.RequestPath()
		parsed, err := url.Parse(host)
		require.NoError(t, err)
		require.Equal(t, "/clusters/"+workspace.String(), parsed.Path)
		base, got := SplitHost(host + "/api")
		require.Equal(t, "https://kcp.test", base)
		require.Equal(t, workspace, got)
	})
}
