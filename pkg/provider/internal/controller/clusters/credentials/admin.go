package credentials

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// The admin kubeconfig depends on no role binding, so it can repair any mistake in RBAC.
const (
	adminUser  = "slipway:admin"
	adminGroup = "system:masters"
)

// cascadeTimeout is how long a deletion waits for the watches to report why the Cluster's Secret has gone.
const cascadeTimeout = 10 * time.Second

// adminSecret returns the Secret that a Cluster has, or had, at ref.
func adminSecret(s *scope.Scope, ref v1alpha1.SecretReference) loginSecret {
	return loginSecret{
		workspace: s.Workspace, owner: s.OwnerRef(), ref: ref, field: "spec.kubeconfigSecretRef",
		format: kubeconfigFormat{},
	}
}

// DeleteKubeconfig deletes a Cluster's kubeconfig Secret.
func DeleteKubeconfig(ctx context.Context, s *scope.Scope) error {
	return adminSecret(s, s.Cluster.KubeconfigSecret()).delete(ctx)
}

// ReconcileKubeconfig keeps an admin kubeconfig in the Cluster's Secret. It returns the state of the KubeconfigReady
// condition, unless its error carries that.
//
// The Secret decides which admin certificates stay in the record: the one that it holds, and the earlier ones of which
// that is a renewal. So deleting or moving the Secret revokes its certificates, at whatever point the provider was
// killed.
func ReconcileKubeconfig(ctx context.Context, s *scope.Scope) (ready conditions.State, err error) {
	if !s.Cluster.IssuesKubeconfig() {
		return conditions.New(v1alpha1.ReasonDisabled, "spec.issueKubeconfig is false"), revokeAllBut(ctx, s, nil)
	}
	if !s.Workspace.Accepts(kube.Secrets.Resource) {
		ready = reconcile.StateOf(errSecretsClaim)
		if len(s.Record.AdminCertificates) > 0 {
			ready.Message += "; the last kubeconfig works until it expires, or spec.issueKubeconfig is false"
		}
		return ready, nil
	}
	current, err := ensureAdminSecret(ctx, s)
	if current == nil {
		return ready, err
	}
	s.RequeueAfter(time.Until(renewalTime(current)))
	return conditions.New(v1alpha1.ReasonIssued, "Secret %s holds an admin kubeconfig that is valid until %s",
		current.Secret, current.Expires.UTC().Format(time.RFC3339)), err
}

// ensureAdminSecret returns the certificate that the Secret holds, or nil if it could not be written.
func ensureAdminSecret(ctx context.Context, s *scope.Scope) (*state.Credential, error) {
	if err := revokeDeletedSecrets(ctx, s); err != nil {
		return nil, err
	}
	keys, err := s.Keys()
	if err != nil {
		return nil, errKeysUnreadable
	}
	target := adminSecret(s, s.Cluster.KubeconfigSecret())
	target.name, target.server = contextName(s, ""), serverEntry(s, keys)

	secret := target.cached()
	held, pair := adminCertificateIn(s, target, secret)
	isNewest := held != nil && held == &s.Record.AdminCertificates[len(s.Record.AdminCertificates)-1]
	if !isNewest || needsRenewal(held) || !target.isUpToDate(secret, pair) {
		// The cache may not have this provider's own last write yet.
		if secret, err = target.get(ctx); err != nil {
			return nil, target.withReason(err)
		}
		held, pair = adminCertificateIn(s, target, secret)
	}
	if secret != nil && !target.isOwned(secret) { // if the kubeconfig was here, it has been deleted
		remaining := withoutSecret(s.Record.AdminCertificates, target.ref)
		return nil, errors.Join(target.conflict(), setAdminList(ctx, s, remaining))
	}
	if secret != nil {
		if err := revokeAllBut(ctx, s, seriesUpTo(s, held)); err != nil {
			return nil, err
		}
	}
	if held == nil || needsRenewal(held) {
		return issueAdmin(ctx, s, target, secret, held)
	}
	if err := target.write(ctx, secret, pair); err != nil {
		return nil, target.withReason(err)
	}
	return held, nil
}

// issueAdmin writes a new certificate to secret, or to a new Secret if secret is nil. renewed is the certificate that
// the new one renews, or nil.
func issueAdmin(
	ctx context.Context, s *scope.Scope, target loginSecret, secret *corev1.Secret, renewed *state.Credential,
) (*state.Credential, error) {
	// While the namespace is missing, a dry run keeps each retry from signing and listing a certificate.
	last := meta.FindStatusCondition(s.Status.Conditions, v1alpha1.ConditionKubeconfigReady)
	if secret == nil && last != nil && last.Reason == v1alpha1.ReasonNamespaceMissing {
		_, err := target.client().DryRun(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: target.ref.Name}})
		if isNamespaceMissing(err) {
			return nil, target.withReason(err)
		}
	}
	entry := state.Credential{
		User: adminUser, Groups: []string{adminGroup},
		Expires: time.Now().Add(adminLifetime(s)), Series: rand.Text(), Secret: target.ref.String(),
	}
	// The new certificate joins the series of an undeleted cluster's certificates, so that deleting the Secret revokes
	// them all.
	before := s.Record.AdminCertificates
	if i := slices.IndexFunc(before, func(c state.Credential) bool { return c.Undeleted }); i >= 0 {
		renewed = &before[i]
	}
	if renewed != nil {
		entry.Series = renewed.Series
	}
	keys, _ := s.Keys() // the caller has read them
	pair, err := sign(keys, &entry, nil)
	if err != nil {
		return nil, err
	}
	if err := setAdminList(ctx, s, append(slices.Clone(before), entry)); err != nil {
		return nil, err
	}

	err = target.write(ctx, secret, pair)
	if err == nil {
		return &entry, revokeAllBut(ctx, s, seriesUpTo(s, &entry))
	}
	if secret == nil && !apierrors.IsAlreadyExists(err) { // the Secret has been deleted, which revokes its certificates
		before = withoutSecret(before, target.ref)
	}
	// If the write went through after all, the next reconciliation finds an unlisted certificate, and replaces it.
	return nil, errors.Join(target.withReason(err), setAdminList(ctx, s, before))
}

// adminLifetime returns the operator's lifetime for a kubeconfig, or a Policy's if that is shorter.
func adminLifetime(s *scope.Scope) time.Duration {
	limit, _ := s.Limits.CredentialLifetime()
	return min(cmp.Or(limit, s.Host.KubeconfigLifetime), s.Host.KubeconfigLifetime)
}

// renewalTime returns when two thirds of a certificate's life have passed.
func renewalTime(c *state.Credential) time.Time { return c.Expires.Add(-c.Expires.Sub(c.Issued) / 3) }

func needsRenewal(c *state.Credential) bool { return !time.Now().Before(renewalTime(c)) }

// ValidAtDeletion returns the admin certificates that an undelete may bring back. It asks kcp, because the provider may
// not have seen the Secret's deletion, which revokes them, before the Cluster's.
func ValidAtDeletion(ctx context.Context, s *scope.Scope) ([]state.Credential, error) {
	if !s.Cluster.IssuesKubeconfig() {
		return nil, nil
	}
	if !s.Workspace.Accepts(kube.Secrets.Resource) {
		return s.Record.AdminCertificates, nil
	}
	target := adminSecret(s, s.Cluster.KubeconfigSecret())
	secret, err := target.get(ctx)
	if err != nil && !apierrors.IsForbidden(err) { // a workspace that is being deleted may refuse
		return nil, fmt.Errorf("read the kubeconfig Secret: %w", err)
	}
	if secret == nil {
		var known bool
		secret, known = s.Host.KCP.Cascades.Collected(s.Cluster.UID)
		if !known && time.Since(s.Cluster.DeletionTimestamp.Time) < cascadeTimeout {
			return nil, reconcile.ErrRetry
		}
	}
	if held, _ := adminCertificateIn(s, target, secret); held != nil {
		return seriesUpTo(s, held), nil
	}
	isRevoked := func(c state.Credential) bool { return !c.Undeleted }
	return slices.DeleteFunc(slices.Clone(s.Record.AdminCertificates), isRevoked), nil
}
