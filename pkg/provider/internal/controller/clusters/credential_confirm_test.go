package clusters

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestOnlyCertificatesThatKCPShowsAreConfirmed(t *testing.T) {
	dir := state.ClusterDir(t.TempDir())
	var (
		backup state.UnconfirmedCredentials
		inKCP  []*v1alpha1.Credential
	)
	for uid, shown := range map[string]string{"kept": "old", "deleted": "", "renewed": "new", "listed anew": "old"} {
		backup = append(backup, state.Credential{Series: uid, Certificate: "old"})
		if shown != "" {
			inKCP = append(inKCP, &v1alpha1.Credential{
				ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid)}, Status: v1alpha1.CredentialStatus{Certificate: shown},
			})
		}
	}
	require.NoError(t, state.Write(dir.UnconfirmedCredentialsFile(), &backup))

	listed := state.Credential{Series: "listed anew", Certificate: "new"}
	issued, saved := confirmCredentials(dir, []state.Credential{listed}, inKCP)
	require.Equal(t, []state.Credential{listed, {Series: "kept", Certificate: "old"}}, issued)
	require.NoError(t, saved())
	issued, saved = confirmCredentials(dir, nil, inKCP)
	require.Empty(t, issued)
	require.NoError(t, saved())

	require.NoError(t, os.WriteFile(dir.UnconfirmedCredentialsFile(), []byte("damaged"), 0o600))
	issued, _ = confirmCredentials(dir, []state.Credential{listed}, inKCP)
	require.Equal(t, []state.Credential{listed}, issued)
}
