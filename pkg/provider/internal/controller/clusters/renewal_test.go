package clusters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func issued(h *testHost) []state.Credential { return h.record("dev").CredentialCertificates }

func TestARenewalOverlapsTheCertificateThatItReplaces(t *testing.T) {
	request, err := pki.NewRequest()
	require.NoError(t, err)
	for name, spec := range map[string]v1alpha1.CredentialSpec{
		"a kubeconfig":          {},
		"Argo CD's form":        {SecretFormat: v1alpha1.SecretFormatArgoCD},
		"a certificate request": {CertificateRequest: request.Cert},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				e.create("dev", v1alpha1.ClusterSpec{})
				spec.Role, spec.Renew, spec.TTL.Duration = v1alpha1.RoleView, true, time.Hour
				e.credential(spec)
				first := issued(h)

				kcptest.Advance(39 * time.Minute)
				require.Equal(e, first, issued(h))
				kcptest.Advance(2 * time.Minute)
				require.Len(e, issued(h), 2)
				require.Equal(e, first[0], issued(h)[0])
				status := kcptest.Get(e, e.credentials(), "ci").Status
				require.Equal(e, issued(h)[1].Certificate, status.Certificate)
				require.True(e, issued(h)[1].Expires.Equal(status.ExpiresAt.Time))

				h.stop()
				kcptest.Advance(3 * time.Hour)
				h.start()
				e.settle()
				require.Len(e, issued(h), 2, "the list must not grow")
				require.Greater(e, time.Until(issued(h)[1].Expires), 59*time.Minute)
				e.expectCredential(v1alpha1.ReasonIssued)

				remove(e, e.credentials(), "ci")
				require.Empty(e, issued(h))
			})
		})
	}
}

func TestAFailedRenewalRevokesNothingAndADeletedSecretEverything(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		e.credential(v1alpha1.CredentialSpec{Role: v1alpha1.RoleView, Renew: true, TTL: *duration(time.Hour)})
		first := issued(h)[0]

		e.failRequests("update", "secrets")
		kcptest.Advance(45 * time.Minute)
		e.expectCredential(v1alpha1.ReasonWriteFailed)
		require.Len(e, issued(h), 2)
		require.Equal(e, first, issued(h)[0])

		remove(e, e.secrets(), "ci-credential")
		kcptest.Advance(maxBackoff)
		require.Len(e, issued(h), 1)
		require.NotEqual(e, first, issued(h)[0])
	})
}

func TestASecretsLabelsFollowTheSpecAndOthersStay(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		e.credential(v1alpha1.CredentialSpec{
			Role: v1alpha1.RoleView, SecretLabels: map[string]v1alpha1.LabelValue{"old": "1", "kept": "1"},
		})
		before := issued(h)
		kcptest.Edit(e, e.secrets(), "ci-credential", func(s *corev1.Secret) { s.Labels["theirs"] = "1" })
		kcptest.Edit(e, e.credentials(), "ci", func(c *v1alpha1.Credential) {
			c.Spec.SecretLabels = map[string]v1alpha1.LabelValue{"kept": "2", "new": ""}
		})
		e.settle()

		want := map[string]string{"kept": "2", "new": "", "theirs": "1"}
		require.Equal(e, want, kcptest.Get(e, e.secrets(), "ci-credential").Labels)
		require.Equal(e, before, issued(h))
	})
}

func TestCertificatesAreRevokedOncePerValue(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		require.Zero(e, h.record("dev").Revocation)
		set := func(value string) time.Time {
			e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.CertificatesRevokedAt = value })
			return h.record("dev").Revocation.Time
		}

		first := set("2999-01-01T00:00:00Z")
		require.WithinDuration(e, time.Now(), first, 5*time.Second)
		require.Equal(e, first, set(""), "what has been revoked stays revoked")
		require.Equal(e, first, set("2999-01-01T00:00:00Z"))
		require.True(e, set("again").After(first))
	})
}
