package up

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

func TestTheOperatorsUsersAreKept(t *testing.T) {
	for _, content := range []string{
		"t1,ann,ann,\"a,b\"\n", "\ufefft1,ann,ann,\"a,b\"\r\n\r\n", "t1 , ann, ann, \"a,b\"", ",,\nt1,ann,ann,\"a,b\"\n",
	} {
		path := filepath.Join(t.TempDir(), "tokens.csv")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		tokens, err := ensureUsers(path)
		require.NoError(t, err)
		written, _ := os.ReadFile(path)
		require.Equal(t, "t1,ann,ann,\"a,b\"\n"+tokens[adminUser]+",admin,admin,system:kcp:admin\n"+tokens[demoUser]+",demo,demo\n", string(written))
		again, err := ensureUsers(path)
		require.NoError(t, err)
		require.Equal(t, tokens, again)
	}
}

func TestABadUserLineIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens.csv")
	require.NoError(t, os.WriteFile(path, []byte("t1,ann,ann\nt2;bob;bob\n"), 0o600))
	_, err := ensureUsers(path)
	require.ErrorContains(t, err, "line 2")
}

func TestPortsStayUntilOthersAreGiven(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	first, err := loadSettings(t.Context(), dir, 0, 0)
	require.NoError(t, err)
	second, err := loadSettings(t.Context(), dir, 0, 0)
	require.NoError(t, err)
	require.Equal(t, first, second)

	_, err = loadSettings(t.Context(), dir, first.KCPPort, 0)
	require.ErrorContains(t, err, "cannot share")
	swapped, err := loadSettings(t.Context(), dir, first.KCPPort, first.Port)
	require.NoError(t, err)
	require.Equal(t, &settings{first.KCPPort, first.Port, first.KCPCA}, swapped)
}
