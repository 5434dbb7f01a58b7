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

// step is one change. start asks for it, and wait, which may be nil, returns once it is in effect.
type step struct {
	description string
	start, wait func(context.Context) error
}

// Describe returns a line for each change that Run would make.
func (p *Plan) Describe() (lines []string) {
	for _, s := range slices.Concat(p.roleSteps(), p.loginSteps(), p.certificateSteps()) {
		lines = append(lines, s.description)
	}
	return lines
}

// Run makes the changes, and calls done with the description of each once it is in effect.
//
// The roles go first, so that the user can neither create another Credential nor read a renewed Secret. The clusters'
// own certificates go last, when the user has no login left with which to get another.
func (p *Plan) Run(ctx context.Context, done func(string)) error {
	if roles := p.roleSteps(); len(roles) > 0 {
		if err := runSteps(ctx, roles, done); err != nil {
			return err
		}
		if !backoff.Sleep(ctx, frontinfo.ReviewTTL+time.Second) { // the fronts still remember the roles
			return ctx.Err()
		}
		if _, err := p.findIssued(ctx); err != nil { // the user may have created more since the plan was made
			return err
		}
	}
	if err := runSteps(ctx, p.loginSteps(), done); err != nil {
		return err
	}
	return runSteps(ctx, p.certificateSteps(), done)
}

// runSteps starts all steps before it waits for any, so that one slow cluster delays no other's revocation.
func runSteps(ctx context.Context, steps []step, done func(string)) error {
	var errs []error
	started := slices.DeleteFunc(steps, func(s step) bool {
		err := utilerrors.FilterOut(s.start(ctx), apierrors.IsNotFound)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.description, err))
		}
		return err != nil
	})
	for _, s := range started {
		if s.wait != nil && s.wait(ctx) != nil {
			const format = "%s: Slipway has not confirmed this: check that its provider runs, and run this again"
			return errors.Join(append(errs, fmt.Errorf(format, s.description))...)
		}
		done(s.description)
	}
	return errors.Join(errs...)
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

func (p *Plan) loginSteps() (steps []step) {
	for _, credential := range p.Credentials {
		steps = append(steps, deletion(p.Workspace.Credentials.Client, "credential", credential))
	}
	for _, token := range p.JoinTokens {
		steps = append(steps, deletion(p.Workspace.JoinTokens.Client, "jointoken", token))
	}
	for _, secret := range p.Secrets {
		client := kube.Secrets.In(p.Workspace.Dynamic, secret.Namespace)
		steps = append(steps, step{
			description: fmt.Sprintf("renew secret/%s/%s", secret.Namespace, secret.Name),
			start:       func(ctx context.Context) error { return client.Delete(ctx, secret.Name, "") },
			wait: func(ctx context.Context) error {
				_, err := client.WaitFor(ctx, secret.Name, func(latest *corev1.Secret) (bool, error) {
					return latest != nil && latest.UID != secret.UID, nil
				})
				return err
			},
		})
	}
	return steps
}

// deletion deletes an object, and waits until it has gone.
func deletion[T any](client kube.Client[T], kind string, obj metav1.Object) step {
	return step{
		description: fmt.Sprintf("delete %s/%s", kind, obj.GetName()),
		start:       func(ctx context.Context) error { return client.Delete(ctx, obj.GetName(), obj.GetUID()) },
		wait: func(ctx context.Context) error {
			_, err := client.WaitFor(ctx, obj.GetName(), func(latest *T) (bool, error) {
				return latest == nil || kube.MetaOf(latest).GetUID() != obj.GetUID(), nil
			})
			return err
		},
	}
}

// certificateSteps also confirm that a renewed admin kubeconfig has replaced the old one, because the provider finishes
// that before it reads the Cluster again.
func (p *Plan) certificateSteps() (steps []step) {
	clusters := p.Workspace.Clusters
	for _, cluster := range p.Administered {
		var generation int64
		steps = append(steps, step{
			description: "revoke the client certificates signed by cluster/" + cluster.Name,
			start: func(ctx context.Context) error {
				patched, err := clusters.Patch(ctx, cluster.Name, map[string]any{
					"spec": map[string]string{"certificatesRevokedAt": time.Now().UTC().Format(time.RFC3339Nano)},
				})
				if err == nil {
					generation = patched.Generation
				}
				return err
			},
			wait: func(ctx context.Context) error {
				_, err := clusters.WaitFor(ctx, cluster.Name, func(latest *v1alpha1.Cluster) (bool, error) {
					isGone := latest == nil || latest.UID != cluster.UID
					return isGone || latest.Status.ObservedGeneration >= generation, nil
				})
				return err
			},
		})
	}
	return steps
}
