package plugin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/revoke"
)

type revokeOptions struct {
	revoke.Options
	cmd                   *cobra.Command
	allWorkspaces, dryRun bool
}

func newRevokeCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke --user NAME",
		Short: "End one person's access to this workspace's clusters",
		Long: `End one person's access to this workspace's clusters. Run it as the workspace's admin.

It removes them from the workspace's role bindings, deletes their Credentials and JoinTokens, and renews the
kubeconfig Secrets that they could read. Where they were admin, it also revokes all client certificates that the
cluster has signed itself. It returns once all of that is in effect, and lists the clusters that they own.`,
		Args: command.Args(0, 0),
	}
	o := &revokeOptions{cmd: cmd}
	f := cmd.Flags()
	// This hides kubectl's flag of the same name, which selects a user of the kubeconfig.
	f.StringVar(&o.User, "user", "", "the user's name in kcp")
	f.StringSliceVar(&o.Groups, "groups", nil, "the user's groups (default: every group that has a role)")
	f.BoolVar(&o.KeepRoles, "keep-roles", false, "leave the user in the role bindings, as after the loss of a laptop")
	f.BoolVar(&o.AllKubeconfigs, "all-kubeconfigs", false, "renew even the Secrets that the user cannot read now")
	f.BoolVarP(&o.allWorkspaces, "all-workspaces", "A", false, "also do this in every workspace under this one")
	f.BoolVar(&o.dryRun, "dry-run", false, "only print what would be done")

	r := newRunner(cmd, flags)
	r.complete = func() error {
		if o.User == "" {
			return errors.New("give the person's name in --user")
		}
		if f.Changed("groups") && o.Groups == nil {
			o.Groups = []string{}
		}
		return nil
	}
	return r.runInWorkspace(o.run)
}

// run goes on after a failure in one workspace, because each one that is done ends some access.
func (o *revokeOptions) run(ctx context.Context, w *workspace) error {
	self, err := w.WhoAmI(ctx)
	if err != nil {
		return err
	}
	if self == o.User && !o.KeepRoles {
		return errors.New("cannot remove your own roles: give --keep-roles, or ask another admin")
	}
	workspaces, errs := o.workspaces(ctx, w)

	var plans []*revoke.Plan
	named := false
	for _, each := range workspaces {
		plan, err := revoke.NewPlan(ctx, each, o.Options)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", each.Path, err))
			continue
		}
		plans, named = append(plans, plan), named || plan.NamesUser
	}
	// A mistyped name must not renew what every group can read.
	if !named && !o.AllKubeconfigs && o.Groups == nil && len(plans) > 0 {
		plans = nil
		errs = append(errs, fmt.Errorf("no role binding or object names the user %q: check the name, "+
			"give their --groups, or give --all-kubeconfigs if their roles have been removed already", o.User))
	}

	for _, plan := range plans {
		if err := o.apply(ctx, plan); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", plan.Workspace.Path, err))
		}
	}
	for _, err := range errs {
		o.cmd.PrintErrln("error:", escapeLine(command.OneLine(err)))
	}
	if len(errs) > 0 {
		return command.ExitError{Code: 1}
	}
	return nil
}

// workspaces returns the bound workspaces that the command acts on, and an error for each that it cannot search.
func (o *revokeOptions) workspaces(ctx context.Context, w *workspace) ([]*workspace, []error) {
	if !o.allWorkspaces {
		if err := w.CheckBound(ctx, ""); err != nil {
			return nil, []error{err}
		}
		return []*workspace{w}, nil
	}
	return revoke.BoundWorkspaces(ctx, w)
}

func (o *revokeOptions) apply(ctx context.Context, plan *revoke.Plan) (err error) {
	line := func(format string, args ...any) string {
		return escapeLine(plan.Workspace.Path.String() + ": " + fmt.Sprintf(format, args...))
	}
	if plan.RolesUnknown && !o.AllKubeconfigs {
		o.cmd.PrintErrln(line("no role binding says what %s could read, so every kubeconfig counts as exposed", o.User))
	}
	if o.dryRun {
		for _, change := range plan.Describe() {
			fmt.Fprintln(o.cmd.OutOrStdout(), line("would %s", change))
		}
	} else {
		err = plan.Run(ctx, func(change string) { fmt.Fprintln(o.cmd.OutOrStdout(), line("done: %s", change)) })
	}

	for _, cluster := range plan.Owned {
		fmt.Fprintln(o.cmd.OutOrStdout(), line(
			"%s owns cluster/%s: delete it, or set its annotation %s to another user",
			o.User, cluster.Name, v1alpha1.OwnerAnnotation))
	}
	if len(plan.OwnedSnapshots) > 0 {
		fmt.Fprintln(o.cmd.OutOrStdout(),
			line("%s owns these Snapshots: %s", o.User, strings.Join(plan.OwnedSnapshots, " ")))
	}
	if len(plan.BoundGroups) > 0 && !o.KeepRoles {
		o.cmd.PrintErrln("warning:", line("%s keeps the roles of any of these groups that they are in: %s",
			o.User, strings.Join(plan.BoundGroups, ", ")))
	}
	if len(plan.Unattributed) > 0 {
		o.cmd.PrintErrln("warning:", line("these have no recorded creator; delete any that are the user's: %s",
			strings.Join(plan.Unattributed, " ")))
	}
	return err
}
