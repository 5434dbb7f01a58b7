package revoke

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
)

// confirmTimeout is how long one stage waits for the provider, before the next stage begins anyway.
const confirmTimeout = time.Minute

// step is one change. start asks for it, and wait, which may be nil, returns once it is in effect.
type step struct {
	description string
	start, wait func(context.Context) error
}

// Describe returns a line for each change that Run would make.
func (p *Plan) Describe() (lines []string) {
	for _, s := range slices.Concat(p.roleSteps(), slices.Concat(p.laterStages()...)) {
		lines = append(lines, s.description)
	}
	return lines
}

// Run makes the changes, and calls done with the description of each once it is in effect. The roles go first, so that
// the user can neither create another Credential nor read a renewed Secret.
func (p *Plan) Run(ctx context.Context, done func(string)) (err error) {
	if err := p.markPending(ctx); err != nil {
		return err
	}
	if roles := p.roleSteps(); len(roles) > 0 {
		if err := runStage(ctx, roles, done); err != nil {
			return err
		}
		if !backoff.Sleep(ctx, frontinfo.ReviewTTL+time.Second) { // the fronts still remember the roles
			return ctx.Err()
		}
		if p, err = p.rescan(ctx); err != nil {
			return err
		}
	}
	for _, stage := range p.laterStages() {
		err = errors.Join(err, runStage(ctx, stage, done))
	}
	return err
}

// laterStages returns the steps after the roles. The clusters' own certificates are revoked when the user has no login
// left with which to get another. The reviewer's token goes last, because the workspace takes no writes without one.
func (p *Plan) laterStages() [][]step {
	var logins, certificates, reviewer []step
	for _, credential := range p.Credentials {
		logins = append(logins, deletion(p.Workspace.Credentials.Client, "credential", credential))
	}
	for _, token := range p.JoinTokens {
		logins = append(logins, deletion(p.Workspace.JoinTokens.Client, "jointoken", token))
	}
	for _, secret := range p.Secrets {
		if secret.Type == corev1.SecretTypeServiceAccountToken {
			reviewer = append(reviewer, p.renewal(secret))
		} else {
			logins = append(logins, p.renewal(secret))
		}
	}
	for _, cluster := range p.Clusters {
		if cluster.DeletionTimestamp == nil {
			certificates = append(certificates, p.certificateRevocation(cluster))
		} else {
			certificates = append(certificates, p.revocationAfterDeletion(cluster))
		}
	}
	for _, deleted := range p.DeletedClusters {
		certificates = append(certificates, p.deletedClusterRevocation(deleted))
	}
	return [][]step{logins, certificates, reviewer}
}

func (p *Plan) markPending(ctx context.Context) (err error) {
	w, mark := p.Workspace, withAnnotations(map[string]any{pendingAnnotation: p.User})
	note := func(_ any, patchErr error) {
		err = errors.Join(err, utilerrors.FilterOut(patchErr, apierrors.IsNotFound))
	}
	for _, secret := range p.Secrets {
		note(kube.Secrets.In(w.Dynamic, secret.Namespace).Patch(ctx, secret.Name, mark))
	}
	for _, cluster := range p.Clusters {
		note(w.Clusters.Patch(ctx, cluster.Name, mark))
	}
	for _, deleted := range p.DeletedClusters {
		note(w.DeletedClusters.Patch(ctx, deleted.Name, mark))
	}
	return err
}

// withAnnotations returns a merge patch. A nil value removes an annotation.
func withAnnotations(annotations map[string]any) map[string]any {
	return map[string]any{"metadata": map[string]any{"annotations": annotations}}
}

// runStage starts all steps before it waits for any, so that one slow cluster delays no other's revocation.
func runStage(ctx context.Context, steps []step, done func(string)) error {
	var errs []error
	started := slices.DeleteFunc(steps, func(s step) bool {
		err := utilerrors.FilterOut(s.start(ctx), apierrors.IsNotFound)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.description, err))
		}
		return err != nil
	})
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	for _, s := range started {
		if s.wait != nil && s.wait(ctx) != nil {
			const format = "%s: Slipway has not confirmed this: check that its provider runs, and run this again"
			return errors.Join(append(errs, fmt.Errorf(format, s.description))...)
		}
		done(s.description)
	}
	return errors.Join(errs...)
}

// waitUntil returns a step's wait. It also ends if the object has gone, or has been replaced.
func waitUntil[T any](client kube.Client[T], obj metav1.Object, isDone func(*T) bool) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := client.WaitFor(ctx, obj.GetName(), func(latest *T) (bool, error) {
			return latest == nil || kube.MetaOf(latest).GetUID() != obj.GetUID() || isDone(latest), nil
		})
		return err
	}
}

func (p *Plan) roleSteps() (steps []step) {
	if p.KeepRoles {
		return nil
	}
	for _, binding := range p.Bindings {
		steps = append(steps, step{
			description: fmt.Sprintf("remove %s from %s", p.User, binding),
			start:       func(ctx context.Context) error { return p.unbind(ctx, binding) },
		})
	}
	return steps
}

// deletion waits only for Slipway's finalizer, because the user may have added one of their own.
func deletion[T any](client kube.Client[T], kind string, obj metav1.Object) step {
	return step{
		description: fmt.Sprintf("delete %s/%s", kind, obj.GetName()),
		start:       func(ctx context.Context) error { return client.Delete(ctx, obj.GetName(), obj.GetUID()) },
		wait: waitUntil(client, obj, func(latest *T) bool {
			return !slices.Contains(kube.MetaOf(latest).GetFinalizers(), v1alpha1.CredentialFinalizer)
		}),
	}
}

func (p *Plan) renewal(secret *corev1.Secret) step {
	client := kube.Secrets.In(p.Workspace.Dynamic, secret.Namespace)
	return step{
		description: fmt.Sprintf("renew secret/%s/%s", secret.Namespace, secret.Name),
		start:       func(ctx context.Context) error { return client.Delete(ctx, secret.Name, "") },
		wait: func(ctx context.Context) error {
			_, err := client.WaitFor(ctx, secret.Name, func(latest *corev1.Secret) (bool, error) {
				return latest != nil && latest.UID != secret.UID && len(latest.Data) > 0, nil
			})
			return err
		},
	}
}

// certificateRevocation also confirms that a renewed admin kubeconfig has replaced the old one, because the provider
// finishes that before it reads the Cluster again.
func (p *Plan) certificateRevocation(cluster *v1alpha1.Cluster) step {
	client := p.Workspace.Clusters.Client
	return step{
		description: "revoke the client certificates signed by cluster/" + cluster.Name,
		start: func(ctx context.Context) error {
			patch := withAnnotations(map[string]any{pendingAnnotation: nil, doneAnnotation: p.User})
			patch["spec"] = map[string]string{"certificatesRevokedAt": time.Now().UTC().Format(time.RFC3339Nano)}
			_, err := client.Patch(ctx, cluster.Name, patch)
			return err
		},
		wait: waitUntil(client, cluster, func(latest *v1alpha1.Cluster) bool {
			return latest.Status.ObservedGeneration == latest.Generation
		}),
	}
}

func (p *Plan) deletedClusterRevocation(deleted *v1alpha1.DeletedCluster) step {
	client := p.Workspace.DeletedClusters.Client
	return step{
		description: "revoke the logins that an undelete would bring back with deletedcluster/" + deleted.Name,
		start: func(ctx context.Context) error {
			patch := withAnnotations(map[string]any{pendingAnnotation: nil, v1alpha1.RevokeLoginsAnnotation: "true"})
			_, err := client.Patch(ctx, deleted.Name, patch)
			return err
		},
		wait: waitUntil(client, deleted, func(latest *v1alpha1.DeletedCluster) bool {
			return !metav1.HasAnnotation(latest.ObjectMeta, v1alpha1.RevokeLoginsAnnotation)
		}),
	}
}

// revocationAfterDeletion is for a cluster that is being deleted. It takes no changes until it is a DeletedCluster.
func (p *Plan) revocationAfterDeletion(cluster *v1alpha1.Cluster) step {
	isGone := waitUntil(p.Workspace.Clusters.Client, cluster, func(latest *v1alpha1.Cluster) bool {
		return !slices.Contains(latest.Finalizers, v1alpha1.ClusterFinalizer)
	})
	return step{
		description: "revoke the logins of cluster/" + cluster.Name + ", once it has been deleted",
		start:       func(context.Context) error { return nil },
		wait: func(ctx context.Context) error {
			if err := isGone(ctx); err != nil {
				return err
			}
			all, err := p.Workspace.DeletedClusters.List(ctx, metav1.ListOptions{})
			for _, deleted := range all {
				if deleted.Status.ClusterID == cluster.Status.ID {
					return runStage(ctx, []step{p.deletedClusterRevocation(deleted)}, func(string) {})
				}
			}
			return err
		},
	}
}
