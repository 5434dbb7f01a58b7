package clusters

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// A cluster's Credentials are reconciled with the cluster, so that its record has one writer.

// credentialsSlice is how long a pass works on them, before the Cluster's own changes have a turn.
const credentialsSlice = 2 * time.Second

func expiryOf(c *v1alpha1.Credential) time.Time {
	return c.CreationTimestamp.Add(c.Spec.TTL.Duration).Truncate(time.Second)
}

// credentialPass is one reconciliation of one Credential. Its pass has no record, or even no object,
// if there is no cluster.
type credentialPass struct {
	*pass
	credential *v1alpha1.Credential
	found      v1alpha1.CredentialStatus
}

func (p *pass) reconcileCredentials(ctx context.Context) (err error) {
	began := time.Now()
	for _, credential := range p.credentials {
		if ctx.Err() != nil || time.Since(began) > credentialsSlice {
			p.queue.Add(p.key)
			break
		}
		c := &credentialPass{pass: p, credential: credential}
		if credential.DeletionTimestamp != nil {
			err = errors.Join(err, c.finalize(ctx))
		} else {
			err = errors.Join(err, c.run(ctx))
		}
	}
	return err
}

// endedByRestore reports whether the restore of a backup ended this Credential before its ttl did.
func (c *credentialPass) endedByRestore() bool {
	return c.cutoff.Revokes(c.credential.CreationTimestamp.Time) && c.cutoff.Time.Before(expiryOf(c.credential))
}

func (c *credentialPass) expiry() time.Time {
	if c.endedByRestore() {
		return c.cutoff.Time.Truncate(time.Second)
	}
	return expiryOf(c.credential)
}

func (c *credentialPass) client() kube.Client[v1alpha1.Credential] {
	return kube.Credentials.On(c.workspace.Client)
}

func (c *credentialPass) delivery() delivery {
	return delivery{
		workspace: c.workspace, owner: objects.ControllerRef(kube.Credentials.Name, c.credential), ref: c.credential.Secret(),
		field: "a new Credential's spec.secretRef", name: c.credential.Spec.ClusterName,
	}
}

// finalize runs after revoke, so a Credential that has gone is one that no longer works.
func (c *credentialPass) finalize(ctx context.Context) error {
	if !slices.Contains(c.credential.Finalizers, v1alpha1.CredentialFinalizer) {
		return nil
	}
	if c.record != nil && c.object.DeletionTimestamp == nil {
		if err := c.records.databases.push(ctx, c.record); err != nil {
			return err
		}
		// The keeper of the last host may not know yet that it has been fenced.
		if login, _ := c.records.dir.Cluster(c.record.ID).DatabaseLogin(); login != nil && time.Now().Before(login.NotBefore) {
			c.queue.AddAfter(c.key, time.Until(login.NotBefore))
			return nil
		}
	}
	_ = c.delivery().remove(ctx) // kcp's garbage collector gets what this misses
	return objects.RemoveFinalizer(ctx, c.client(), c.credential, v1alpha1.CredentialFinalizer)
}

func (c *credentialPass) run(ctx context.Context) error {
	c.found = v1alpha1.CredentialStatus{ExpiresAt: new(metav1.NewTime(c.expiry())), Conditions: slices.Clone(c.credential.Status.Conditions)}
	v, err := c.ensure(ctx)
	if v.Reason == "" {
		return err
	}
	conditions.Set(&c.found.Conditions, c.credential, v1alpha1.ConditionReady, conditions.State(v), v1alpha1.ReasonIssued)
	before := c.credential.Status
	if equality.Semantic.DeepEqual(before, c.found) {
		return err
	}
	next := c.credential.DeepCopy()
	next.Status = c.found
	if _, writeErr := c.client().Update(ctx, next, "status"); writeErr != nil {
		return errors.Join(err, fmt.Errorf("write the status of Credential %s: %w", next.Name, writeErr))
	}
	objects.RecordConditionEvents(ctx, c.workspace, c.delivery().owner, before.Conditions, c.found.Conditions)
	return err
}

func (c *credentialPass) ensure(ctx context.Context) (verdict, error) {
	spec, expires := c.credential.Spec, c.expiry()
	if c.endedByRestore() || !time.Now().Before(expires) {
		var err error
		if d := c.delivery(); d.owns(c.workspace.CachedSecret(d.ref)) {
			err = d.remove(ctx)
		}
		if c.endedByRestore() {
			return verdict{v1alpha1.ReasonExpired, "it ended when the operator restored a backup: create another Credential"}, err
		}
		return verdict{v1alpha1.ReasonExpired, "its ttl has run out: create another Credential"}, err
	}
	c.queue.AddAfter(c.key, time.Until(expires))

	if v := reconcile.StateOf(objects.CheckOwner(c.credential, spec.ClusterName, c.object)); v.Reason != "" {
		return verdict(v), nil
	}
	var err error
	if c.credential, err = objects.Adopt(ctx, c.client(), c.credential, c.object, v1alpha1.CredentialFinalizer); err != nil {
		return verdict{}, err
	}
	if why := c.limits.RefuseCredential(spec.TTL.Duration); why != "" {
		return *limited(why), nil
	} else if c.record == nil {
		return verdict{v1alpha1.ReasonWaitingForCluster, fmt.Sprintf("Cluster %s cannot issue it yet: see its Ready condition", spec.ClusterName)}, nil
	}
	keys, err := c.keys()
	if err != nil {
		return keysUnreadable, errWaiting
	}
	if err := c.records.databases.push(ctx, c.record); err != nil { // what is listed has to work on any host
		return verdict{}, errors.Join(errWaiting, err)
	}
	if spec.CertificateRequest != "" {
		return c.sign(ctx, keys)
	}
	return c.deliver(ctx, keys)
}
