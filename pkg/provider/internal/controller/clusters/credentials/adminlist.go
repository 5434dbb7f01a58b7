package credentials

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
)

func secretRefOf(c state.Credential) v1alpha1.SecretReference {
	namespace, name, _ := strings.Cut(c.Secret, "/")
	return v1alpha1.SecretReference{Namespace: namespace, Name: name}
}

// adminCertificateIn returns the listed admin certificate that a Secret holds, if any, and its key.
func adminCertificateIn(s *scope.Scope, target loginSecret, secret *corev1.Secret) (*state.Credential, pki.Pair) {
	fingerprint, pair := target.certificateIn(secret)
	for i, listed := range s.Record.AdminCertificates {
		if listed.Fingerprint == fingerprint && listed.Secret == target.ref.String() {
			return &s.Record.AdminCertificates[i], pair
		}
	}
	return nil, pki.Pair{}
}

// withoutSecret returns the certificates that the deletion of a Secret does not revoke.
func withoutSecret(all []state.Credential, ref v1alpha1.SecretReference) []state.Credential {
	return slices.DeleteFunc(slices.Clone(all), func(c state.Credential) bool {
		return c.Secret == ref.String() && !c.Undeleted
	})
}

// seriesUpTo returns last, and the unexpired certificates that it renewed.
func seriesUpTo(s *scope.Scope, last *state.Credential) []state.Credential {
	if last == nil {
		return nil
	}
	var series []state.Credential
	for _, c := range s.Record.AdminCertificates {
		if c.Fingerprint == last.Fingerprint {
			break
		}
		if c.Series == last.Series && time.Now().Before(c.Expires) {
			c.Undeleted = false // a Secret holds its series again
			series = append(series, c)
		}
	}
	return append(series, *last)
}

// revokeDeletedSecrets revokes the certificates of an earlier kubeconfig Secret that has been deleted. That can happen
// while the Secret that the spec now names cannot be written.
func revokeDeletedSecrets(ctx context.Context, s *scope.Scope) error {
	for _, c := range s.Record.AdminCertificates {
		earlier := adminSecret(s, secretRefOf(c))
		if earlier.ref == s.Cluster.KubeconfigSecret() || earlier.isOwned(earlier.cached()) {
			continue
		}
		secret, err := earlier.get(ctx)
		if err == nil && !earlier.isOwned(secret) {
			err = setAdminList(ctx, s, withoutSecret(s.Record.AdminCertificates, earlier.ref))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// revokeAllBut revokes every admin certificate that is not in keep, and deletes the Secrets that are no longer in use.
func revokeAllBut(ctx context.Context, s *scope.Scope, keep []state.Credential) (err error) {
	for _, c := range s.Record.AdminCertificates {
		if ref := secretRefOf(c); !s.Cluster.IssuesKubeconfig() || ref != s.Cluster.KubeconfigSecret() {
			err = errors.Join(err, adminSecret(s, ref).delete(ctx))
		}
	}
	return errors.Join(setAdminList(ctx, s, keep), err)
}

func setAdminList(ctx context.Context, s *scope.Scope, list []state.Credential) error {
	next := *s.Record
	next.AdminCertificates = list
	return s.SaveAndReplicate(ctx, &next)
}
