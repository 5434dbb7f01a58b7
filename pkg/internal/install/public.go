package install

import (
	"context"
	"encoding/json"
	"fmt"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
)

// publicRole is the name in config/kcp/access-role.yaml.
const publicRole = "slipway-public"

// defaultWorkspace is where the plugin starts to look for the operator's fronts.
var defaultWorkspace = logicalcluster.NewPath(v1alpha1.DefaultExportPath)

// openPublicNamespace makes the namespace of package frontinfo, and lets anybody read it.
func openPublicNamespace(ctx context.Context, client dynamic.Interface) error {
	anybody := []rbacv1.Subject{group("system:authenticated"), group("system:unauthenticated")}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: frontinfo.Namespace}}
	if err := Apply(ctx, kube.Namespaces.On(client), namespace); err != nil {
		return err
	}
	if err := grantIn(ctx, client, frontinfo.Namespace, "kcp/public-role.yaml", anybody...); err != nil {
		return err
	}
	role, err := applyRole(ctx, client, "kcp/access-role.yaml")
	if err != nil {
		return err
	}
	return Grant(ctx, client, role, role, anybody...)
}

// register lists an installation in the default workspace, if it is in another, so that its users need no setting.
func register(ctx context.Context, home dynamic.Interface, c Config) error {
	if c.Workspace == defaultWorkspace {
		return nil
	}
	export, err := kube.APIExports.On(home).Get(ctx, v1alpha1.ExportName)
	if err != nil {
		return err
	}
	err = addRecord(ctx, home, c, frontinfo.Installation(logicalcluster.From(export), c.Workspace))
	if apierrors.IsForbidden(err) {
		fmt.Fprintf(c.Warnings, "warning: you may not list this installation in %s, so its users have to set %s=%s: "+
			"to spare them that, run this again as an admin of kcp\n", defaultWorkspace, frontinfo.WorkspaceVariable, c.Workspace)
		return nil
	}
	return err
}

func addRecord(ctx context.Context, home dynamic.Interface, c Config, record *corev1.ConfigMap) error {
	if err := EnsureWorkspace(ctx, c.KCP, defaultWorkspace, Universal); err != nil {
		return err
	}
	client, err := kube.WorkspaceClient(c.KCP, defaultWorkspace)
	if err != nil {
		return err
	}
	if err := warnOfOtherOwner(ctx, client, home, c); err != nil {
		return err
	}
	if err := openPublicNamespace(ctx, client); err != nil {
		return err
	}
	return Apply(ctx, kube.ConfigMaps.In(client, frontinfo.Namespace), record)
}

// warnOfOtherOwner warns if the default workspace, which the plugin trusts, has another owner than the installation's.
func warnOfOtherOwner(ctx context.Context, trusted, home dynamic.Interface, c Config) error {
	theirs, err := ownerOf(ctx, trusted)
	if err != nil {
		return err
	}
	ours, err := ownerOf(ctx, home)
	if err == nil && theirs != ours {
		fmt.Fprintf(c.Warnings, "warning: %s was made by another user (%q) than %s, and its admins decide where the plugin sends kcp tokens: "+
			"if you do not trust them, delete it and run this again\n", defaultWorkspace, theirs, c.Workspace)
	}
	return err
}

// ownerOf returns the name of the user who made a workspace, or "" if kcp has not recorded one.
func ownerOf(ctx context.Context, workspace dynamic.Interface) (string, error) {
	self, err := kube.LogicalClusters.On(workspace).Get(ctx, corev1alpha1.LogicalClusterName)
	if err != nil {
		return "", err
	}
	var owner authenticationv1.UserInfo
	_ = json.Unmarshal([]byte(self.Annotations[tenancyv1alpha1.ExperimentalWorkspaceOwnerAnnotationKey]), &owner) // it may be absent
	return owner.Username, nil
}

// unregister undoes register. A record that the caller may not delete stays, and leads to no front.
func unregister(export *apisv1alpha1.APIExport) step {
	return func(ctx context.Context, r *remover) error {
		if r.Workspace == defaultWorkspace {
			return nil
		}
		client, err := kube.WorkspaceClient(r.KCP, defaultWorkspace)
		if err != nil {
			return err
		}
		name := frontinfo.Installation(logicalcluster.From(export), r.Workspace).Name
		err = kube.ConfigMaps.In(client, frontinfo.Namespace).Delete(ctx, name, "")
		if apierrors.IsForbidden(err) {
			return nil
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete the ConfigMap %s in %s: %w", name, defaultWorkspace, err)
		}
		// With no installation of its own, the default workspace was opened only for such records.
		_, err = kube.APIExports.On(client).Get(ctx, v1alpha1.ExportName)
		if kube.IsObjectNotFound(err, v1alpha1.ExportName) {
			return closePublicNamespace(ctx, &remover{Removal: r.Removal, home: client})
		}
		if apierrors.IsForbidden(err) {
			return nil
		}
		return err
	}
}

// closePublicNamespace undoes openPublicNamespace, unless other installations are listed there.
func closePublicNamespace(ctx context.Context, r *remover) error {
	records, err := frontinfo.Read(ctx, r.home)
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("read the namespace %s: %w", frontinfo.Namespace, err)
	}
	if len(records.Installations) > 0 {
		fmt.Fprintf(r.Progress, "kept Namespace %s, which lists other installations\n", frontinfo.Namespace)
		return nil
	}
	return r.inTurn(ctx,
		deleteGrants(publicRole), deleteNamed(kube.ClusterRoles, publicRole), deleteNamed(kube.Namespaces, frontinfo.Namespace))
}
