package plugin

import (
	"context"
	"fmt"
	"io"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/kube"
)

// claimPurposes holds the only permission claims that bind accepts, each with the purpose that it prints.
var claimPurposes = map[schema.GroupResource]string{
	kube.Secrets.Resource.GroupResource():         "to write kubeconfigs; it lets the provider read every Secret here",
	kube.Events.Resource.GroupResource():          "to record Events about a Cluster",
	kube.LogicalClusters.Resource.GroupResource(): "to learn this workspace's path",
	kube.Workspaces.Resource.GroupResource():      "to mount a cluster as a child workspace",
}

func newBindCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bind",
		Short: "Enable Slipway in this workspace",
		Long: `Enable Slipway in this workspace. Run this once, before you create a cluster.

It creates an APIBinding to Slipway's APIExport, accepts the permission claims that Slipway needs,
and prints what each is for. It is safe to run again.`,
		Args: command.Args(0, 0),
	}
	r := newRunner(cmd, flags)
	exportPath := cmd.Flags().String("export-path", v1alpha1.DefaultExportPath,
		"the workspace that Slipway is installed in")

	var path logicalcluster.Path
	r.complete = func() (err error) {
		if path, err = kube.ParseWorkspace(*exportPath); err != nil {
			return fmt.Errorf("--export-path: %w", err)
		}
		return nil
	}
	return r.runInWorkspace(func(ctx context.Context, w *workspace) error {
		binding, err := ensureBinding(ctx, w, path)
		if err != nil {
			return err
		}
		boundPath := binding.Spec.Reference.Export.Path
		if cmd.Flags().Changed("export-path") && boundPath != path.String() {
			return fmt.Errorf("%s is already bound to the export in %s, and cannot be bound to a second Slipway",
				w.Path, boundPath)
		}

		if err := acceptClaims(ctx, w, binding.Name, cmd.OutOrStdout()); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "\n%s is bound. Next: kubectl slipway create dev\n", w.Path)
		return nil
	})
}

// ensureBinding returns the workspace's binding to Slipway, or creates one without claims. kcp then lists the export's
// claims in the binding's status, which is the only place where a user without rights in the export's workspace can
// read them.
func ensureBinding(ctx context.Context, w *workspace, path logicalcluster.Path) (*apisv1alpha1.APIBinding, error) {
	bindings := kube.APIBindings.On(w.Dynamic)
	existing, err := bindings.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, binding := range existing {
		if export := binding.Spec.Reference.Export; export == nil || export.Name != v1alpha1.ExportName {
			continue
		}
		if binding.DeletionTimestamp != nil {
			return nil, fmt.Errorf("the APIBinding %s is being deleted: try again when it is gone", binding.Name)
		}
		return binding, nil
	}

	binding, err := bindings.Create(ctx, &apisv1alpha1.APIBinding{
		ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.ExportName},
		Spec: apisv1alpha1.APIBindingSpec{Reference: apisv1alpha1.BindingReference{
			Export: &apisv1alpha1.ExportBindingReference{Path: path.String(), Name: v1alpha1.ExportName},
		}},
	})
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("%w: check --export-path, "+
			"or ask the operator for slipway install --allow-bind with one of your groups", err)
	}
	return binding, err
}

// acceptClaims accepts the claims in claimPurposes, waits until the workspace serves Clusters, and prints each claim.
func acceptClaims(ctx context.Context, w *workspace, bindingName string, out io.Writer) error {
	bindings := kube.APIBindings.On(w.Dynamic)
	binding, err := bindings.WaitFor(ctx, bindingName, isBound)
	if err != nil {
		return fmt.Errorf("wait for the APIBinding %s: %w", bindingName, err)
	}

	var claims []apisv1alpha1.AcceptablePermissionClaim
	table := command.NewTable(out)
	fmt.Fprintln(table, "CLAIM\tSTATE\tPURPOSE")
	for _, claim := range binding.Status.ExportPermissionClaims {
		claim.All = len(claim.ResourceSelector) == 0 // a newer kcp omits it in the status, but requires it in the spec
		resource := schema.GroupResource{Group: claim.Group, Resource: claim.Resource}
		state := apisv1alpha1.ClaimAccepted
		purpose, known := claimPurposes[resource]
		if !known {
			state = currentClaimState(binding, claim)
			purpose = "not known to this plugin: upgrade it, or edit the APIBinding"
		}
		claims = append(claims, apisv1alpha1.AcceptablePermissionClaim{PermissionClaim: claim, State: state})
		fmt.Fprintf(table, "%s\t%s\t%s\n", resource, state, purpose)
	}
	patch := map[string]any{"spec": map[string]any{"permissionClaims": claims}}
	if _, err := bindings.Patch(ctx, bindingName, patch); err != nil {
		return fmt.Errorf("accept the claims: %w", err)
	}

	// kcp serves a bound resource a moment after it reports the binding. This waits for the first list to succeed.
	answered := func(*v1alpha1.Cluster) (bool, error) { return true, nil }
	if _, err := w.Clusters.WaitFor(ctx, "any", answered); err != nil {
		return fmt.Errorf("wait for the workspace to serve Clusters: %w", err)
	}
	return table.Flush()
}

// currentClaimState returns what the user has already decided about a claim, or else Rejected.
func currentClaimState(
	binding *apisv1alpha1.APIBinding, claim apisv1alpha1.PermissionClaim,
) apisv1alpha1.AcceptablePermissionClaimState {
	for _, decided := range binding.Spec.PermissionClaims {
		if decided.Equal(claim) {
			return decided.State
		}
	}
	return apisv1alpha1.ClaimRejected
}

func isBound(binding *apisv1alpha1.APIBinding) (bool, error) {
	if binding == nil {
		return false, userclient.ErrDeleted
	}
	status := binding.Status
	for _, c := range status.Conditions {
		stalled := c.Reason == apisv1alpha1.NamingConflictsReason || c.Reason == apisv1alpha1.APIExportNotFoundReason
		if stalled && c.Status == corev1.ConditionFalse {
			return false, fmt.Errorf("%s: fix that, or delete the APIBinding", c.Message)
		}
	}
	return status.Phase == apisv1alpha1.APIBindingPhaseBound && len(status.ExportPermissionClaims) > 0, nil
}
