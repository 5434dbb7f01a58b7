package vaultserver

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

// The file is from a real run, with its secrets and its path replaced. It must never be edited.
func TestFormat1Opens(t *testing.T) {
	found, err := New("testdata/format1", "").load()
	require.NoError(t, err)
	require.Equal(t, &settings{
		Product: hashiCorpVault, KeyFile: "/keys/vault.key", Port: 21708, ClusterPort: 22342,
		CA: pki.Pair{Cert: "cert", Key: "key"}, AppRole: state.AppRole{RoleID: "role", SecretID: "secret"},
	}, found)
}

func TestAStorageIsOpenedOnlyByItsOwnProgram(t *testing.T) {
	s := New(state.Dir(t.TempDir()), "")
	configure := func(version string) error {
		binary := filepath.Join(t.TempDir(), "server")
		require.NoError(t, os.WriteFile(binary, []byte("#!/bin/sh\necho "+version+"\n"), 0o700))
		return s.configure(t.Context(), binary)
	}
	require.ErrorContains(t, configure("Other v1"), "neither OpenBao nor Vault")
	require.NoError(t, configure("OpenBao v2"))
	require.NoError(t, configure("Vault v2"))
	require.NoError(t, os.WriteFile(s.path("data/vault.db"), []byte("data"), 0o600))
	require.ErrorContains(t, configure("OpenBao v2"), "storage is Vault's")
}

func TestOnlyAStorageThatNeverHadAKeyIsRemoved(t *testing.T) {
	for name, c := range map[string]struct {
		settings                settings
		key, published, removed bool
	}{
		"a first start that was killed": {settings: settings{Setup: &setup{}}, removed: true},
		"a start that saved the key":    {settings: settings{Setup: &setup{}}, key: true},
		"a server that has served":      {settings: settings{Setup: &setup{}}, published: true},
		"a lost key":                    {settings: settings{AppRole: state.AppRole{RoleID: "role"}}},
		"lost settings":                 {},
	} {
		s := New(state.Dir(t.TempDir()), "")
		_, err := s.update(func(now *settings) error { *now = c.settings; return nil })
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(s.path("data/vault.db"), []byte("data"), 0o600))
		if c.key {
			require.NoError(t, os.WriteFile(s.dir.Path("vault.key"), nil, 0o600))
		}
		if c.published {
			published := &state.VaultServer{AppRole: state.AppRole{RoleID: "role"}}
			require.NoError(t, state.Write(s.dir.VaultFile(), published))
		}
		require.NoError(t, s.removeAbandonedStorage())
		require.Equal(t, c.removed, !s.hasStorage(), name)
	}
}

func TestOnlyARepeatedExitIsAFault(t *testing.T) {
	s := New(state.Dir(t.TempDir()), "")
	s.recordExit(os.ErrInvalid)
	require.ErrorIs(t, s.explainNoAnswer(io.EOF), ErrStarting)
	s.recordExit(os.ErrPermission)
	require.Equal(t, os.ErrPermission, s.explainNoAnswer(io.EOF))
	s.resetExits()
	require.ErrorIs(t, s.explainNoAnswer(io.EOF), ErrStarting)
}
