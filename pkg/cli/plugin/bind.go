package plugin

import (
	"context"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/kube"
)

// purposes are the only claims that bind accepts.
var purposes = map[schema.GroupResource]string{
	kube.Secrets.Resource.GroupResource():         "to write kubeconfigs; it lets the provider read every Secret here",
	kube.Events.Resource.GroupResource():          "to say what happens to a Cluster",
	kube.LogicalClusters.Resource.GroupResource(): "to learn this workspace's path",
	kube.Workspaces.Resource.GroupResource():      "to make a child workspace that leads into a cluster",
}

func bindCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		exportPath string
		timeout    *patience
	)
	cmd := &cobra.Command{
		Use:   "bind",
		Short: "Bind this workspace to Slipway, and accept its claims",
		Args:  command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := kube.ParseWorkspace(exportPath)
			if err != nil {
				return fmt.Errorf("--export-path: %w", err)
			}
			w, err := enter(flags)
			if err != nil {
				return err
			}
			ctx, cancel := timeout.bound(cmd.Context())
			defer cancel()
			binding, err := w.ensureBinding(ctx, path)
			if err != nil {
				return err
			}
			if bound := binding.Spec.Reference.Export.Path; cmd.Flags().Changed("export-path") && bound != path.String() {
				return fmt.Errorf("%s is already bound to the export in %s, and can hold only one Slipway", w.Path, bound)
			}
			if err := w.acceptClaims(ctx, binding.Name, cmd.OutOrStdout()); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "\n%s is bound. Next: kubectl slipway create dev\n", w.Path)
			return nil
		},
	}
	cmd.Flags().StringVar(&exportPath, "export-path", v1alpha1.DefaultExportPath, "the workspace that Slipway is installed in")
	timeout = timeoutFlag(cmd)
	return cmd
}

// ensureBinding binds with no claim. kcp then lists the claims in the binding, which is the only
// place where a user with no right in the export's workspace can read them.
func (w workspace) ensureBinding(ctx context.Context, path logicalcluster.Path) (*apisv1alpha1.APIBinding, error) {
	bindings := kube.APIBindings.On(w.Client)
	existing, err := bindings.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, binding := range existing {
		if export := binding.Spec.Reference.Export; export != nil && export.Name == v1alpha1.ExportName {
			if binding.DeletionTimestamp != nil {
				return nil, fmt.Errorf("the APIBinding %s is being deleted: try again when it has gone", binding.Name)
			}
			return binding, nil
		}
	}
	binding, err := bindings.Create(ctx, &apisv1alpha1.APIBinding{
		ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.ExportName},
		Spec: apisv1alpha1.APIBindingSpec{Reference: apisv1alpha1.BindingReference{
			Export: &apisv1alpha1.ExportBindingReference{Path: path.String(), Name: v1alpha1.ExportName},
		}},
	})
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("%w: check --export-path, or ask the operator for slipway install --allow-bind with one of your groups", err)
	}
	return binding, err
}

func (w workspace) acceptClaims(ctx context.Context, name string, out io.Writer) error {
	bindings := kube.APIBindings.On(w.Client)
	binding, err := bindings.Until(ctx, name, isBound)
	if err != nil {
		return fmt.Errorf("wait for the APIBinding %s: %w", name, err)
	}
	var patch struct {
		Spec struct {
			Claims []apisv1alpha1.AcceptablePermissionClaim `json:"permissionClaims"`
		} `json:"spec"`
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "CLAIM\tSTATE\tPURPOSE")
	for _, claim := range binding.Status.ExportPermissionClaims {
		claim.All = len(claim.ResourceSelector) == 0 // a newer kcp leaves it out here, and still demands it
		resource := schema.GroupResource{Group: claim.Group, Resource: claim.Resource}
		answer, purpose := apisv1alpha1.ClaimAccepted, purposes[resource]
		if purpose == "" {
			answer, purpose = apisv1alpha1.ClaimRejected, "not known to this plugin: upgrade it, or edit the APIBinding"
			if i := slices.IndexFunc(binding.Spec.PermissionClaims, func(c apisv1alpha1.AcceptablePermissionClaim) bool { return c.Equal(claim) }); i >= 0 {
				answer = binding.Spec.PermissionClaims[i].State
			}
		}
		patch.Spec.Claims = append(patch.Spec.Claims, apisv1alpha1.AcceptablePermissionClaim{PermissionClaim: claim, State: answer})
		fmt.Fprintf(table, "%s\t%s\t%s\n", resource, answer, purpose)
	}
	if _, err := bindings.Patch(ctx, name, patch); err != nil {
		return fmt.Errorf("accept the claims: %w", err)
	}
	// kcp serves a bound resource a moment after it says so.
	if _, err := w.Clusters.Until(ctx, "any", func(*v1alpha1.Cluster) (bool, error) { return true, nil }); err != nil {
		return fmt.Errorf("wait for the workspace to serve Clusters: %w", err)
	}
	return table.Flush()
}

func isBound(binding *apisv1alpha1.APIBinding) (bool, error) {
	if binding == nil {
		return false, userclient.ErrDeleted
	}
	for _, c := range binding.Status.Conditions {
		if c.Status == corev1.ConditionFalse && (c.Reason == apisv1alpha1.NamingConflictsReason || c.Reason == apisv1alpha1.APIExportNotFoundReason) {
			return false, fmt.Errorf("%s: mend that, or delete the APIBinding", c.Message)
		}
	}
	return binding.Status.Phase == apisv1alpha1.APIBindingPhaseBound && len(binding.Status.ExportPermissionClaims) > 0, nil
}
