// Package credentials issues and revokes what gives access to a cluster: its admin kubeconfig, its Credentials and its
// JoinTokens. They are reconciled under their Cluster's key, so that the cluster's record has one writer.
//
// A certificate works only while it is listed in that record. It is listed before it is handed out, so it works as soon
// as it can be read.
package credentials

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// timeSlice is how long one reconciliation works on Credentials. It then requeues the key, so that they do not delay a
// change of the Cluster itself.
const timeSlice = 2 * time.Second

var errKeysUnreadable = reconcile.Polling(v1alpha1.ReasonWaitingForCluster,
	"the cluster's keys cannot be read: see its Ready condition")

// Reconcile reconciles the Credentials that name the Cluster. The scope need not have a record, or even a Cluster.
func Reconcile(ctx context.Context, s *scope.Scope) (err error) {
	began := time.Now()
	// The order is random, so that a slow Credential cannot use up every time slice before the others get one.
	for _, i := range rand.Perm(len(s.Credentials)) {
		credential := s.Credentials[i]
		if ctx.Err() != nil || time.Since(began) > timeSlice {
			s.RequeueAfter(0)
			break
		}
		c := &credentialScope{cluster: s, credential: credential, client: kube.Credentials.On(s.Workspace.Client)}
		if credential.DeletionTimestamp != nil {
			err = errors.Join(err, c.reconcileDelete(ctx))
		} else {
			err = errors.Join(err, c.reconcileNormal(ctx))
		}
	}
	return err
}

// credentialScope is one reconciliation of one Credential.
type credentialScope struct {
	cluster    *scope.Scope
	client     kube.Client[v1alpha1.Credential]
	credential *v1alpha1.Credential
	status     v1alpha1.CredentialStatus
}

// expiresAt returns when a certificate expires that is issued now.
func expiresAt(c *v1alpha1.Credential) time.Time {
	start := c.CreationTimestamp.Time
	if c.Spec.Renew {
		start = time.Now()
	}
	return start.Add(c.Spec.TTL.Duration).Truncate(time.Second)
}

func (c *credentialScope) secret() loginSecret {
	secret := loginSecret{
		workspace: c.cluster.Workspace,
		owner:     objects.ControllerRef(kube.Credentials.Name, c.credential),
		ref:       c.credential.Secret(),
		field:     "a new Credential's spec.secretRef",
		format:    kubeconfigFormat{},
		labels:    map[string]string{},
	}
	for key, value := range c.credential.Spec.SecretLabels {
		secret.labels[key] = string(value)
	}
	if c.credential.Spec.SecretFormat == v1alpha1.SecretFormatArgoCD {
		secret.format, secret.labels[argoCDTypeLabel] = argoCDFormat{}, "cluster"
	}
	return secret
}

// reconcileDelete removes a Credential's Secret and finalizer. It runs after Revoke, so the certificate has stopped
// working by the time the object is gone.
func (c *credentialScope) reconcileDelete(ctx context.Context) error {
	if !slices.Contains(c.credential.Finalizers, v1alpha1.CredentialFinalizer) {
		return nil
	}
	if s := c.cluster; s.Record != nil && !s.Deleting() {
		if err := s.Host.Store.Databases.Replicate(ctx, s.Record); err != nil {
			return err
		}
		// The previous host's keeper may not know yet that it has been fenced.
		if login, _ := s.Dir().DatabaseLogin(); login != nil && time.Now().Before(login.NotBefore) {
			s.RequeueAfter(time.Until(login.NotBefore))
			return nil
		}
	}
	_ = c.secret().delete(ctx) // kcp's garbage collector deletes what this misses
	return objects.RemoveFinalizer(ctx, c.client, c.credential, v1alpha1.CredentialFinalizer)
}

func (c *credentialScope) reconcileNormal(ctx context.Context) error {
	c.status.Conditions = slices.Clone(c.credential.Status.Conditions)
	ready, err := c.ensureIssued(ctx)
	if ready = cmp.Or(reconcile.StateOf(err), ready); ready.Reason == "" {
		return err
	}
	c.status.ObservedGeneration = c.credential.Generation
	conditions.SetReady(&c.status.Conditions, c.credential, ready, v1alpha1.ReasonIssued)
	next := *c.credential
	next.Status = c.status
	if _, updateErr := objects.UpdateStatus(ctx, c.client, c.credential, &next); updateErr != nil {
		return errors.Join(err, updateErr)
	}
	objects.RecordConditionEvents(ctx, c.cluster.Workspace, c.secret().owner,
		c.credential.Status.Conditions, c.status.Conditions)
	return err
}

func (c *credentialScope) ensureIssued(ctx context.Context) (ready conditions.State, err error) {
	s, spec := c.cluster, c.credential.Spec
	if err := c.reconcileExpiry(ctx); err != nil {
		return ready, err
	}
	if err := objects.CheckOwner(c.credential, spec.ClusterName, s.Cluster); err != nil {
		return ready, err
	}
	c.credential, err = objects.Adopt(ctx, c.client, c.credential, s.Cluster, v1alpha1.CredentialFinalizer)
	if err != nil {
		return ready, err
	}
	if err := s.Limits.CheckCredential(spec.TTL.Duration); err != nil {
		return ready, err
	}
	if s.Record == nil {
		return ready, reconcile.Waiting(v1alpha1.ReasonWaitingForCluster,
			"Cluster %s cannot issue it yet: see its Ready condition", spec.ClusterName)
	}
	keys, err := s.Keys()
	if err != nil {
		return ready, errKeysUnreadable
	}
	if s.Host.Store.Databases.Replicate(ctx, s.Record) != nil { // what is listed has to work on any host
		return ready, reconcile.ErrRetry
	}

	if c.listed() == nil {
		done, err := reserve(ctx, s, string(c.credential.UID))
		defer done()
		if err != nil {
			return ready, err
		}
	}

	location := "status.certificate"
	if spec.CertificateRequest != "" {
		err = c.signRequest(ctx, keys)
	} else {
		location = "Secret " + c.credential.Secret().String()
		err = c.ensureSecret(ctx, keys)
	}
	if err != nil {
		return ready, err
	}
	entry := c.listed()
	c.status.User, c.status.Certificate = entry.User, entry.Certificate
	c.status.CertificateAuthority = s.Host.EndpointCAs(keys)
	c.status.Endpoint, c.status.TLSServerName = s.Host.Endpoint(s.Record), s.Host.ServerName(s.Record.ID)
	if spec.Renew {
		c.status.ExpiresAt = new(metav1.NewTime(entry.Expires))
		s.RequeueAfter(time.Until(renewalTime(entry)))
		return conditions.New(v1alpha1.ReasonIssued, "%s holds a credential that is renewed", location), nil
	}
	return conditions.New(v1alpha1.ReasonIssued, "%s holds a credential that is valid until %s",
		location, entry.Expires.UTC().Format(time.RFC3339)), nil
}

// reconcileExpiry sets status.expiresAt of a Credential that ends. Once that time has passed, it deletes the Secret and
// returns an error.
func (c *credentialScope) reconcileExpiry(ctx context.Context) error {
	expires, cause := expiresAt(c.credential), "its ttl has run out"
	cutoff := c.cluster.Host.AccessCutoff
	cutOff := cutoff.Revokes(c.credential.CreationTimestamp.Time) && cutoff.Time.Before(expires)
	if cutOff {
		expires, cause = cutoff.Time.Truncate(time.Second), "it ended when the operator restored a backup"
	}
	if !cutOff && c.credential.Spec.Renew {
		return nil
	}
	c.status.ExpiresAt = new(metav1.NewTime(expires))
	if !cutOff && time.Now().Before(expires) {
		c.cluster.RequeueAfter(time.Until(expires))
		return nil
	}
	err := reconcile.Stalled(v1alpha1.ReasonExpired, "%s: create another Credential", cause)
	if secret := c.secret(); secret.isOwned(secret.cached()) {
		err = errors.Join(err, secret.delete(ctx))
	}
	return err
}
