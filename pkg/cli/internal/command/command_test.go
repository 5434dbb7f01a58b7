package command

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
)

func TestExecute(t *testing.T) {
	for name, c := range map[string]struct {
		err        error
		wantCode   int
		wantStderr string
	}{
		"success":            {},
		"an error":           {errors.Join(errors.New("a"), errors.New("b")), 1, "error: a; b\n"},
		"a silent exit code": {ExitError{Code: 3}, 3, ""},
		"a code and a cause": {ExitError{Code: 127, Err: errors.New("a")}, 127, "error: a\n"},
	} {
		t.Run(name, func(t *testing.T) {
			var stderr strings.Builder
			root := &cobra.Command{RunE: func(*cobra.Command, []string) error { return c.err }}
			root.SetArgs([]string{})
			root.SetErr(&stderr)
			require.Equal(t, c.wantCode, Execute(root))
			require.Equal(t, c.wantStderr, stderr.String())
		})
	}
}

func TestCheckReplaceable(t *testing.T) {
	kubeconfig := func(name, path string) []byte {
		server := &clientcmdapi.Cluster{Server: "https://server.invalid" + path}
		content, err := kube.Kubeconfig(name, server, &clientcmdapi.AuthInfo{})
		require.NoError(t, err)
		return content
	}
	for name, c := range map[string]struct {
		content      []byte
		forKCP, want bool
	}{
		"an empty file":           {want: true},
		"the same cluster's":      {content: kubeconfig("dev", ""), want: true},
		"another cluster's":       {content: kubeconfig("prod", "")},
		"kcp's, for a cluster":    {content: kubeconfig("dev", "/clusters/root")},
		"kcp's, for kcp":          {content: kubeconfig("dev", "/clusters/root"), forKCP: true, want: true},
		"a cluster's, for kcp":    {content: kubeconfig("dev", ""), forKCP: true},
		"something else entirely": {content: []byte("notes")},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "kubeconfig")
			require.NoError(t, CheckReplaceable(path, "dev", c.forKCP), "the file does not exist yet")
			require.NoError(t, os.WriteFile(path, c.content, 0o600))
			require.Equal(t, c.want, CheckReplaceable(path, "dev", c.forKCP) == nil)
		})
	}
	require.ErrorContains(t, CheckReplaceable(t.TempDir(), "dev", false), "not a regular file")
}
