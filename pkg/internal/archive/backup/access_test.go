package backup

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

func restoreInto(t *testing.T, content []byte, keepCredentials bool) (state.Dir, *state.Cluster) {
	t.Helper()
	dir := state.Dir(t.TempDir())
	options := RestoreOptions{KeyFile: keyFile, KeepCredentials: keepCredentials}
	_, err := Restore(t.Context(), bytes.NewReader(content), dir, options)
	require.NoError(t, err)
	ids, err := dir.IDs()
	require.NoError(t, err)
	cluster, err := dir.Cluster(ids[0]).Load()
	require.NoError(t, err)
	return dir, cluster
}

func backUp(t *testing.T, dir state.Dir) []byte {
	t.Helper()
	_, err := state.Open(string(dir))
	require.NoError(t, err)
	key, err := agestream.ReadKey(keyFile)
	require.NoError(t, err)
	var content bytes.Buffer
	_, err = Write(t.Context(), &content, dir, key)
	require.NoError(t, err)
	return content.Bytes()
}

func TestARestoreRevivesNoCredential(t *testing.T) {
	source, original := restoreInto(t, fixture(t), false)
	require.NotEmpty(t, original.AdminCertificates, "the Cluster's own kubeconfig")
	original.CredentialCertificates = []state.Credential{{Series: "uid"}}
	original.Nodes.Tokens = []state.JoinToken{{SHA256: "hash"}}
	require.NoError(t, source.Cluster(original.ID).Save(original))
	content := backUp(t, source)

	t.Run("kcp has to confirm it, also after a second backup", func(t *testing.T) {
		dir, cluster := restoreInto(t, content, false)
		require.Empty(t, cluster.CredentialCertificates)
		require.Empty(t, cluster.Nodes.Tokens)
		require.Equal(t, original.AdminCertificates, cluster.AdminCertificates)
		require.NoFileExists(t, dir.AccessCutoffFile())

		dir, _ = restoreInto(t, backUp(t, dir), false)
		file := dir.Cluster(cluster.ID).UnconfirmedCredentialsFile()
		unconfirmed, err := state.Read[state.UnconfirmedCredentials](file)
		require.NoError(t, err)
		require.EqualValues(t, original.CredentialCertificates, *unconfirmed)
	})

	t.Run("unless it is kept, and never if kcp is in the backup", func(t *testing.T) {
		dir, cluster := restoreInto(t, content, true)
		require.Equal(t, original.CredentialCertificates, cluster.CredentialCertificates)
		require.Equal(t, original.Nodes.Tokens, cluster.Nodes.Tokens)

		taken := time.Now().Add(time.Hour) // by a clock that is ahead
		require.NoError(t, suspendOrRevokeCredentials(dir, &Summary{Manifest: Manifest{Taken: taken}, KCP: true}))
		dir, cluster = restoreInto(t, backUp(t, dir), true) // What has been revoked stays revoked.
		require.Empty(t, cluster.CredentialCertificates)
		require.NoFileExists(t, dir.Cluster(cluster.ID).UnconfirmedCredentialsFile())
		cutoff, err := state.Read[state.AccessCutoff](dir.AccessCutoffFile())
		require.NoError(t, err)
		require.True(t, cutoff.Revokes(taken.Add(-time.Second)))
		require.False(t, cutoff.Revokes(taken.Add(time.Second)))
	})
}
