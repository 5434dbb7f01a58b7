package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/files/kubeconfigfile"
	"slipway.dev/slipway/pkg/internal/install"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/up"
)

const (
	// userTimeout leaves time for kcp to restart on a busy machine.
	userTimeout = 3 * time.Minute
	noRole      = "none"
)

func userCommand() *cobra.Command {
	return command.Group(&cobra.Command{
		Use:   "user",
		Short: "Manage the users of the kcp that slipway up runs",
	}, userAddCommand(), userListCommand(), userRemoveCommand())
}

// withUsers gives cmd the flag --state-dir, and makes it call run with the users of that folder's instance.
func withUsers(run func(context.Context, up.Users, []string) error, cmd *cobra.Command) *cobra.Command {
	return withStateDir(existingDir, func(cmd *cobra.Command, dir state.Dir, args []string) error {
		users, err := up.OpenUsers(dir)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), userTimeout)
		defer cancel()
		return run(ctx, users, args)
	}, cmd)
}

type userAddOptions struct {
	cmd             *cobra.Command
	user            up.NewUser
	workspace, file string
}

func userAddCommand() *cobra.Command {
	o := &userAddOptions{}
	o.cmd = withUsers(o.run, &cobra.Command{
		Use:   "add NAME",
		Short: "Add a user, give them a role, and write their kubeconfig",
		Long: `Add a user, give them a role in a workspace, and write their kubeconfig. Nothing restarts.

The roles are the files in config/samples/rbac. By default, the user is a developer in root:demo: they can
create clusters, and are admin of their own.`,
		Example: "  slipway user add ann\n  slipway user add bob --role edit,secrets-read --workspace root:team",
		Args:    command.Args(1, 1),
	})
	flags := o.cmd.Flags()
	flags.StringSliceVar(&o.user.Roles, "role", []string{"developer"},
		"the `roles` to give: "+strings.Join(install.SampleRoles(), ", ")+" or "+noRole)
	flags.StringVar(&o.workspace, "workspace", up.DemoWorkspace, "the workspace for the roles and the kubeconfig")
	flags.StringArrayVar(&o.user.Groups, "group", nil, "a `group` of the user; may be repeated")
	flags.StringVar(&o.file, "file", "", "the kubeconfig to write; - is standard output (default NAME.kubeconfig)")
	flags.BoolVar(&o.user.ReuseName, "reuse-name", false,
		"allow a removed user's name, and so give the new user that one's clusters and remaining roles")
	return o.cmd
}

func (o *userAddOptions) run(ctx context.Context, users up.Users, args []string) (err error) {
	o.user.Name = args[0]
	if slices.Equal(o.user.Roles, []string{noRole}) {
		o.user.Roles = nil
	}
	if o.user.Workspace, err = kube.ParseWorkspace(o.workspace); err != nil {
		return fmt.Errorf("--workspace: %w", err)
	}
	if err := o.user.Validate(); err != nil {
		return err
	}

	file := kubeconfigfile.File{Path: cmp.Or(o.file, o.user.Name+".kubeconfig")}
	save := func(kubeconfig []byte) error {
		_, err := o.cmd.OutOrStdout().Write(kubeconfig)
		return err
	}
	if file.Path != "-" {
		existing, err := file.Check()
		if err != nil {
			return fmt.Errorf("%w: give another --file", err)
		}
		if len(existing.AuthInfos) > 0 {
			return fmt.Errorf("%s has a login already, which the new user would get too: "+
				"remove the file, or give another --file", file.Path)
		}
		save = func(kubeconfig []byte) error { return file.Use(ctx, kubeconfig) }
	}
	inherited, err := users.Add(ctx, o.user, save)
	if err != nil {
		return err
	}
	o.report(file, inherited)
	return nil
}

func (o *userAddOptions) report(file kubeconfigfile.File, inherited []up.Binding) {
	name := command.Quote(o.user.Name)
	if len(o.user.Roles) > 0 {
		o.cmd.PrintErrf("Added %s, as %s in %s.\n", name, strings.Join(o.user.Roles, " and "), o.user.Workspace)
	} else {
		o.cmd.PrintErrf("Added %s, with no role. To give one, run in the workspace:\n"+
			"  kubectl apply -f config/samples/rbac/edit.yaml\n"+
			"  kubectl create clusterrolebinding %s --clusterrole slipway-edit --user %[1]s\n",
			name, command.Quote("slipway-edit:"+o.user.Name))
	}
	printList(o.cmd, "warning: these bindings named "+name+" already, and now apply:", inherited)
	if file.Path == "-" {
		return
	}
	o.cmd.PrintErrf("Give them %[1]s. To try it: KUBECONFIG=%[1]s kubectl slipway list\n", command.Quote(file.Path))
}

func printList[T any](cmd *cobra.Command, heading string, items []T) {
	if len(items) > 0 {
		cmd.PrintErrln(heading)
	}
	for _, item := range items {
		cmd.PrintErrln(" ", item)
	}
}

func userListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the users and their groups", Args: command.Args(0, 0)}
	output := cmd.Flags().StringP("output", "o", "", "the output format: json (default: a table)")
	return withUsers(func(_ context.Context, users up.Users, _ []string) error {
		list, err := users.List()
		switch {
		case err != nil:
			return err
		case *output == "json":
			return json.NewEncoder(cmd.OutOrStdout()).Encode(list)
		case *output != "":
			return fmt.Errorf("--output %q is not known: give json, or leave it out for a table", *output)
		}
		table := command.NewTable(cmd.OutOrStdout())
		fmt.Fprintln(table, "NAME\tGROUPS")
		for _, user := range list {
			fmt.Fprintf(table, "%s\t%s\n", user.Name, cmp.Or(strings.Join(user.Groups, ","), "<none>"))
		}
		return table.Flush()
	}, cmd)
}

func userRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "End a user's token, and revoke all that they were issued",
		Long: `End a user's token and their open watches, and delete the role bindings that add made.

In every workspace, their Credentials and JoinTokens are deleted, and the kubeconfigs that they could read are
renewed, as by kubectl slipway revoke. Their clusters stay.

kcp restarts for this. Meanwhile, clusters keep serving their kubeconfigs and Credentials, but not kcp logins.`,
		Args: command.Args(1, 1),
	}
	return withUsers(func(ctx context.Context, users up.Users, args []string) error {
		removal, err := users.Remove(ctx, args[0])
		if err != nil {
			return err
		}
		cmd.PrintErrf("Removed %s. Their token no longer works.\n", command.Quote(args[0]))
		printList(cmd, "Revoked what they were issued:", removal.Revoked)
		printList(cmd, "Deleted these bindings:", removal.Deleted)
		printList(cmd, "These bindings still name them:", removal.Remaining)
		printList(cmd, "They still own:", removal.Owned)
		if !removal.Running {
			cmd.PrintErrln("warning: Slipway is down, so their Credentials and kubeconfigs are not revoked: " +
				"run this again after slipway up")
		}
		return nil
	}, cmd)
}
