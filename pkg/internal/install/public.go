package install

import (
	"context"
	"encoding/json"
	"fmt"

	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
)

// defaultWorkspace is where the plugin starts to look for the operator's fronts.
var defaultWorkspace = logicalcluster.NewPath(v1alpha1.DefaultExportPath)

// openPublicNamespace creates the namespace of package frontinfo, and lets anybody read it.
func (i installer) openPublicNamespace(ctx context.Context) error {
	anybody := []rbacv1.Subject{group("system:authenticated"), group("system:unauthenticated")}
	if err := i.applyNamespace(ctx, frontinfo.Namespace); err != nil {
		return err
	}
	if err := i.grantRole(ctx, frontinfo.Namespace, "kcp/public-role.yaml", anybody...); err != nil {
		return err
	}
	return i.grantClusterRole(ctx, "kcp/access-role.yaml", anybody...)
}

// register creates a ConfigMap in the default workspace that points to an installation in another workspace. The plugin
// then finds the installation's fronts without any setting.
func (i installer) register(ctx context.Context) error {
	if i.Workspace == defaultWorkspace {
		return nil
	}
	export, err := kube.APIExports.On(i.client).Get(ctx, v1alpha1.ExportName)
	if err != nil {
		return err
	}
	err = i.applyInDefaultWorkspace(ctx, frontinfo.Installation(logicalcluster.From(export), i.Workspace))
	if apierrors.IsForbidden(err) {
		fmt.Fprintf(i.Warnings, "warning: you may not list this installation in %s, so its users have to set %s=%s: "+
			"to spare them that, run this again as an admin of kcp\n",
			defaultWorkspace, frontinfo.WorkspaceVariable, i.Workspace)
		return nil
	}
	return err
}

func (i installer) applyInDefaultWorkspace(ctx context.Context, record *corev1.ConfigMap) error {
	client, err := EnsureWorkspace(ctx, i.KCP, defaultWorkspace, universalType)
	if err != nil {
		return err
	}
	if err := i.warnOfOtherOwner(ctx, client); err != nil {
		return err
	}
	if err := (installer{client: client}).openPublicNamespace(ctx); err != nil {
		return err
	}
	return apply(ctx, kube.ConfigMaps.In(client, frontinfo.Namespace), record)
}

// warnOfOtherOwner warns if the default workspace, which the plugin trusts, has another owner than the installation's.
func (i installer) warnOfOtherOwner(ctx context.Context, defaultClient dynamic.Interface) error {
	defaultOwner, err := workspaceOwner(ctx, defaultClient)
	if err != nil {
		return err
	}
	owner, err := workspaceOwner(ctx, i.client)
	if err == nil && owner != defaultOwner {
		fmt.Fprintf(i.Warnings, "warning: %s was made by another user (%q) than %s, and its admins decide where the "+
			"plugin sends kcp tokens: if you do not trust them, delete it and run this again\n",
			defaultWorkspace, defaultOwner, i.Workspace)
	}
	return err
}

// workspaceOwner returns the name of the user who created a workspace, or "" if kcp has not recorded one.
func workspaceOwner(ctx context.Context, workspace dynamic.Interface) (string, error) {
	self, err := kube.LogicalClusters.On(workspace).Get(ctx, corev1alpha1.LogicalClusterName)
	if err != nil {
		return "", err
	}
	var owner authenticationv1.UserInfo
	annotation := self.Annotations[tenancyv1alpha1.ExperimentalWorkspaceOwnerAnnotationKey]
	_ = json.Unmarshal([]byte(annotation), &owner) // the annotation may be absent
	return owner.Username, nil
}

// unregister undoes register. If the user may not delete the ConfigMap, it stays, and no longer points to any front.
func (r *remover) unregister(ctx context.Context) error {
	if r.Workspace == defaultWorkspace {
		return nil
	}
	client, err := kube.WorkspaceClient(r.KCP, defaultWorkspace)
	if err != nil {
		return err
	}
	name := frontinfo.Installation(logicalcluster.From(r.export), r.Workspace).Name
	err = kube.ConfigMaps.In(client, frontinfo.Namespace).Delete(ctx, name, "")
	if apierrors.IsForbidden(err) {
		return nil
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the ConfigMap %s in %s: %w", name, defaultWorkspace, err)
	}

	// If the default workspace has no installation of its own, its public namespace exists only for such records.
	_, err = kube.APIExports.On(client).Get(ctx, v1alpha1.ExportName)
	if kube.IsObjectNotFound(err, v1alpha1.ExportName) {
		return (&remover{RemoveConfig: r.RemoveConfig, client: client}).closePublicNamespace(ctx)
	}
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// closePublicNamespace undoes openPublicNamespace, unless other installations are listed there.
func (r *remover) closePublicNamespace(ctx context.Context) error {
	records, err := frontinfo.Read(ctx, r.client)
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("read the namespace %s: %w", frontinfo.Namespace, err)
	}
	if len(records.Installations) > 0 {
		fmt.Fprintf(r.Progress, "kept Namespace %s, which lists other installations\n", frontinfo.Namespace)
		return nil
	}
	return runSteps(ctx, r.deleteClusterRole(publicRole), deleteNamed(r, kube.Namespaces, frontinfo.Namespace))
}
