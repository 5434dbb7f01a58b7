package up

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"

	"slipway.dev/slipway/pkg/internal/state"
)

func TestTheOperatorsUsersAreKept(t *testing.T) {
	for _, content := range []string{
		"t1,ann,ann,\"a,b\"\n", "\ufefft1,ann,ann,\"a,b\"\r\n\r\n",
		"t1 , ann, ann, \"a,b\"", ",,\nt1,ann,ann,\"a,b\"\n",
		"Token,User,UID,Groups\nt1,ann,ann,\"a, b\"\n", "\u200bt1,\u00a0ann,ann,\"a,b\",,\r",
		utf16Of(t, "t1,ann,ann,\"a,b\"\r\n"),
	} {
		path := filepath.Join(t.TempDir(), "tokens.csv")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		tokens, err := ensureUsers(path)
		require.NoError(t, err)
		written, _ := os.ReadFile(path)
		own := tokens[adminUser] + ",admin,admin,system:kcp:admin\n" + tokens[demoUser] + ",demo,demo\n"
		require.Equal(t, "t1,ann,ann,\"a,b\"\n"+own, string(written))
		again, err := ensureUsers(path)
		require.NoError(t, err)
		require.Equal(t, tokens, again)
	}
}

func utf16Of(t *testing.T, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestABadUserLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"hunter2;bob;bob":        "separated by commas",
		"hunter2,bob,bob,a,b":    "put the groups in straight quotes",
		"hunter2,bob,bob,“a”":    "put the groups in straight quotes",
		"#hunter2,bob,bob":       "no comments",
		"hunter2\u00a0x,bob,bob": "one word of ASCII",
		"hunter2,b\xf6b,bob":     "not UTF-8",
		`"a,b",bob,bob,hunter2`:  "order the columns",
		"User,Token,UID":         "another order",
		"token,groups,user":      "another order",
		"t1,bob,bob":             "the token of line 1",
	} {
		path, content := filepath.Join(t.TempDir(), "tokens.csv"), "t1,ann,ann\n"+line+"\n"
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := ensureUsers(path)
		require.ErrorContains(t, err, "line 2", line)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
		kept, _ := os.ReadFile(path)
		require.Equal(t, content, string(kept))
	}
}

func TestPortsStayUntilOthersAreGiven(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	first, err := initSettings(t.Context(), dir, 0, 0)
	require.NoError(t, err)
	second, err := initSettings(t.Context(), dir, 0, 0)
	require.NoError(t, err)
	require.Equal(t, first, second)

	_, err = initSettings(t.Context(), dir, first.KCPPort, 0)
	require.ErrorContains(t, err, "cannot share")
	swapped, err := initSettings(t.Context(), dir, first.KCPPort, first.Port)
	require.NoError(t, err)
	require.Equal(t, &Settings{Port: first.KCPPort, KCPPort: first.Port, KCPCA: first.KCPCA}, swapped)
}

func TestChosenAndSavedPortsAreReserved(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	for _, start := range []string{"first start", "second start"} {
		ctx, stop := context.WithCancel(t.Context())
		settings, err := initSettings(ctx, dir, 0, 0)
		require.NoError(t, err)
		assert.True(t, isBound(t, settings.Port), start)
		assert.True(t, isBound(t, settings.KCPPort), start)
		stop()
		released := func() bool { return !isBound(t, settings.Port) && !isBound(t, settings.KCPPort) }
		require.Eventually(t, released, time.Minute, time.Millisecond)
	}
}

// isBound reports whether any socket has a port, even one that does not listen.
func isBound(t *testing.T, port uint16) bool {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(fd)
	return errors.Is(unix.Bind(fd, &unix.SockaddrInet4{Port: int(port)}), unix.EADDRINUSE)
}
