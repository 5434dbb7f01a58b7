package clusters

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

const (
	// mountPatience is how long kcp has to take up a mount. It does not say whether its gate is on.
	mountPatience = 15 * time.Second
	// mountType is the WorkspaceType of config/kcp/mount-type.yaml.
	mountType = "slipway-mount"
	// urlAnnotation is there to be changed: kcp v0.26 reads status.URL only when the Workspace changes.
	urlAnnotation = "slipway.dev/url"
)

var mounting = verdict{v1alpha1.ReasonMounting, "kcp is making the child workspace"}

// ensureMount keeps a child workspace that leads to status.URL.
func (p *pass) ensureMount(ctx context.Context) (verdict, error) {
	child := p.workspace.CachedChild(p.object.Name)
	if !p.object.Mounts() {
		return verdict{v1alpha1.ReasonDisabled, "spec.mount is false"}, p.unmount(ctx, child)
	}
	if !p.workspace.Accepts(kcpwatch.Children.Resource) {
		return verdict{v1alpha1.ReasonClaimNotAccepted, "this workspace's APIBinding does not accept the claim on workspaces: run kubectl slipway bind"}, nil
	}
	if p.object.Status.URL != p.status.URL {
		return mounting, nil // kcp reads the stored one, and storing it brings this object back
	}
	if child == nil {
		var err error
		if child, err = p.createChild(ctx); err != nil && !apierrors.IsNotFound(err) {
			failure := verdict{v1alpha1.ReasonWriteFailed, fmt.Sprintf("create workspace %s: %v; set spec.mount to false to do without", p.object.Name, err)}
			if apierrors.IsInvalid(err) {
				return failure, nil
			}
			return failure, errWaiting
		}
	}
	switch {
	case child != nil && child.DeletionTimestamp != nil:
		return verdict{v1alpha1.ReasonMounting, "an earlier workspace of this name is being deleted"}, nil
	case child == nil || !controlledBy(child, p.ownerReference()):
		conflict := verdict{v1alpha1.ReasonWorkspaceConflict, fmt.Sprintf("workspace %s exists and is not this Cluster's: delete it, or set spec.mount to false", p.object.Name)}
		if child == nil {
			return conflict, errWaiting // kcp has not labelled it for the claim, so no watch shows it
		}
		return conflict, nil
	}
	return p.judgeMount(ctx, child)
}

func (p *pass) mountRef() kcpwatch.Mount {
	owner := p.ownerReference()
	return kcpwatch.Mount{Ref: kcpwatch.MountRef{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name}}
}

// mountAnnotation is the older form of a mount, in which kcp also answers.
type mountAnnotation struct {
	Spec   kcpwatch.Mount `json:"spec"`
	Status struct {
		URL string `json:"url"`
	} `json:"status,omitzero"`
}

func (p *pass) mountAnnotations() map[string]string {
	older, _ := json.Marshal(mountAnnotation{Spec: p.mountRef()}) //nolint:errchkjson // it holds only strings
	return map[string]string{tenancyv1alpha1.ExperimentalWorkspaceMountAnnotationKey: string(older), urlAnnotation: p.status.URL}
}

// createChild returns the workspace of that name, whoever made it.
func (p *pass) createChild(ctx context.Context) (*kcpwatch.Child, error) {
	children := kcpwatch.Children.On(p.workspace.Client)
	child, err := p.createInOfferedForm(ctx, children)
	if apierrors.IsAlreadyExists(err) {
		return children.Get(ctx, p.object.Name)
	} else if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("kcp does not serve workspaces here: %v", err) //nolint:errorlint // it is not the child that is missing
	}
	return child, err
}

// createInOfferedForm learns by a dry run whether kcp has spec.mount, or drops it.
func (p *pass) createInOfferedForm(ctx context.Context, children kube.Client[kcpwatch.Child]) (*kcpwatch.Child, error) {
	child := &kcpwatch.Child{ObjectMeta: metav1.ObjectMeta{
		Name: p.object.Name, Annotations: map[string]string{urlAnnotation: p.status.URL}, OwnerReferences: []metav1.OwnerReference{p.ownerReference()},
	}}
	child.Spec.Mount = new(p.mountRef())
	trial, err := children.DryRun(ctx, child)
	if err != nil {
		return nil, err
	}
	if trial.Spec.Mount != nil {
		return children.Create(ctx, child)
	}
	child.Spec.Mount, child.Annotations = nil, p.mountAnnotations()
	child.Spec.Type = &tenancyv1alpha1.WorkspaceTypeReference{Path: p.config.KCP.ExportWorkspace(), Name: mountType}
	if created, err := children.Create(ctx, child); !apierrors.IsForbidden(err) {
		return created, err
	}
	// The parent takes only its own types. Such a mount works, though kcp calls it Initializing for ever.
	child.Spec.Type = nil
	return children.Create(ctx, child)
}

func (p *pass) judgeMount(ctx context.Context, child *kcpwatch.Child) (verdict, error) {
	leadsTo, intact, open := child.Spec.URL, true, child.Status.Phase == corev1alpha1.LogicalClusterPhaseReady
	if child.Spec.Mount == nil {
		var older mountAnnotation
		err := json.Unmarshal([]byte(child.Annotations[tenancyv1alpha1.ExperimentalWorkspaceMountAnnotationKey]), &older)
		leadsTo, intact = older.Status.URL, err == nil && older.Spec == p.mountRef()
		open = open || child.Status.Phase == corev1alpha1.LogicalClusterPhaseInitializing
	}
	if !intact || child.Annotations[urlAnnotation] != p.status.URL {
		patch := objects.Metadata{Annotations: p.mountAnnotations()}
		if intact {
			patch.Annotations = map[string]string{urlAnnotation: p.status.URL}
		}
		_, err := objects.Patch(ctx, kcpwatch.Children.On(p.workspace.Client), child, patch)
		return mounting, err
	}

	patience := time.Until(child.CreationTimestamp.Add(mountPatience))
	switch {
	case leadsTo == p.status.URL && open:
		return verdict{v1alpha1.ReasonMounted, fmt.Sprintf("the child workspace %s leads into the cluster", child.Name)}, nil
	case leadsTo == p.status.URL && p.status.Phase != v1alpha1.ClusterReady:
		return verdict{v1alpha1.ReasonWaitingForCluster, "kcp opens the mount when the cluster is Ready"}, nil
	case leadsTo == "" && patience <= 0:
		return verdict{v1alpha1.ReasonMountsOff, "kcp has not taken up the mount: ask its operator for --feature-gates=WorkspaceMounts=true, or use status.URL"}, nil
	case leadsTo == "":
		p.queue.AddAfter(p.key, patience)
	}
	return mounting, nil
}

// unmount deletes a child workspace if it is this Cluster's.
func (p *pass) unmount(ctx context.Context, child *kcpwatch.Child) error {
	if child == nil || child.DeletionTimestamp != nil || !controlledBy(child, p.ownerReference()) || !p.workspace.Accepts(kube.Workspaces.Resource) {
		return nil
	}
	if err := kcpwatch.Children.On(p.workspace.Client).Delete(ctx, child.Name, child.UID); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
