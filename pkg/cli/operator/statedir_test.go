package operator

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

func runCommand(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out bytes.Buffer
	root := rootCommand()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(args)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestAWrongStateDirIsAnError(t *testing.T) {
	unrelated := t.TempDir()
	for _, dir := range []string{filepath.Join(unrelated, "mistyped"), unrelated} {
		for _, line := range []string{
			"status", "status -o json", "down", "replace-keepers",
			"vault reset", "vault discard x", "backup -", "recover",
		} {
			out, err := runCommand(t, append(strings.Fields(line), "--state-dir", dir)...)
			require.ErrorContains(t, err, "no state folder at "+dir, line)
			require.Empty(t, out, line)
		}
	}
}

func TestAStoppedInstanceIsNoError(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	for command, want := range map[string]string{"status": "Nothing runs", "down": "Slipway is down"} {
		out, err := runCommand(t, command, "--state-dir", string(dir))
		require.NoError(t, err)
		require.Contains(t, out, want)
	}

	t.Setenv("SLIPWAY_STATE_DIR", dir.Path("never-made"))
	out, err := runCommand(t, "down") // as "make down" runs it, before any "make up"
	require.NoError(t, err)
	require.Contains(t, out, "Nothing to stop")
}
