package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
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

func (c *credentialPass) client() kube.Client[v1alpha1.Credential] {
	return kube.Credentials.On(c.workspace.Client)
}

func (c *credentialPass) delivery() delivery {
	return delivery{
		workspace: c.workspace, owner: controllerReference(kube.Credentials.Name, c.credential), ref: c.credential.Secret(),
		field: "a new Credential's spec.secretRef", name: c.credential.Spec.ClusterName,
	}
}

// finalize runs after revoke, so a Credential that has gone is one that no longer works.
func (c *credentialPass) finalize(ctx context.Context) error {
	if !slices.Contains(c.credential.Finalizers, v1alpha1.CredentialFinalizer) {
		return nil
	}
	_ = c.delivery().remove(ctx) // kcp's garbage collector gets what this misses
	_, err := patchMetadata(ctx, c.client(), c.credential, metadataPatch{Finalizers: without(c.credential.Finalizers, v1alpha1.CredentialFinalizer)})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *credentialPass) run(ctx context.Context) error {
	c.found = v1alpha1.CredentialStatus{ExpiresAt: new(metav1.NewTime(expiryOf(c.credential))), Conditions: slices.Clone(c.credential.Status.Conditions)}
	v, err := c.ensure(ctx)
	if v.reason == "" {
		return err
	}
	setCondition(&c.found.Conditions, c.credential, v1alpha1.ConditionReady, v, v1alpha1.ReasonIssued)
	before := c.credential.Status
	if equality.Semantic.DeepEqual(before, c.found) {
		return err
	}
	next := c.credential.DeepCopy()
	next.Status = c.found
	if _, writeErr := c.client().Update(ctx, next, "status"); writeErr != nil {
		return errors.Join(err, fmt.Errorf("write the status of Credential %s: %w", next.Name, writeErr))
	}
	c.announce(ctx, c.delivery().owner, before.Conditions, c.found.Conditions)
	return err
}

func (c *credentialPass) ensure(ctx context.Context) (verdict, error) {
	spec, expires := c.credential.Spec, expiryOf(c.credential)
	if !time.Now().Before(expires) {
		var err error
		if d := c.delivery(); d.owns(c.workspace.CachedSecret(d.ref)) {
			err = d.remove(ctx)
		}
		return verdict{v1alpha1.ReasonExpired, "its ttl has run out: create another Credential"}, err
	}
	c.queue.AddAfter(c.key, time.Until(expires))

	// A Credential stays with the first cluster that it met, and goes with it.
	i := slices.IndexFunc(c.credential.OwnerReferences, func(o metav1.OwnerReference) bool {
		return o.APIVersion == v1alpha1.SchemeGroupVersion.String() && o.Kind == kube.Clusters.Name && o.Name == spec.ClusterName
	})
	alive := c.object != nil && c.object.DeletionTimestamp == nil
	if i >= 0 && (!alive || c.credential.OwnerReferences[i].UID != c.object.UID) {
		return verdict{v1alpha1.ReasonClusterDeleted, fmt.Sprintf("its Cluster %s has been deleted: create another Credential", spec.ClusterName)}, nil
	}
	if !alive {
		return verdict{v1alpha1.ReasonWaitingForCluster, fmt.Sprintf("there is no Cluster %s in this workspace: create it", spec.ClusterName)}, nil
	}
	if err := c.adopt(ctx, i < 0); err != nil {
		return verdict{}, err
	}
	if c.record == nil {
		return verdict{v1alpha1.ReasonWaitingForCluster, fmt.Sprintf("Cluster %s cannot issue it yet: see its Ready condition", spec.ClusterName)}, nil
	}
	keys, err := c.keys()
	if err != nil {
		return keysUnreadable, errWaiting
	}
	if spec.CertificateRequest != "" {
		return c.sign(ctx, keys)
	}
	return c.deliver(ctx, keys)
}

func (c *credentialPass) adopt(ctx context.Context, needsOwner bool) (err error) {
	var patch metadataPatch
	if !slices.Contains(c.credential.Finalizers, v1alpha1.CredentialFinalizer) {
		patch.Finalizers = with(c.credential.Finalizers, v1alpha1.CredentialFinalizer)
	}
	if needsOwner {
		owner := c.ownerReference()
		owner.Controller = nil // whatever made the Credential may be that
		patch.OwnerReferences = append(slices.Clone(c.credential.OwnerReferences), owner)
	}
	if patch.Finalizers != nil || needsOwner {
		c.credential, err = patchMetadata(ctx, c.client(), c.credential, patch)
	}
	return err
}
