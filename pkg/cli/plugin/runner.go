package plugin

import (
	"context"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

// action is what the commands share that do one thing in a bound workspace, and then print the object.
type action struct {
	flags   *genericclioptions.ConfigFlags
	out     output
	timeout *patience
}

// newAction adds -o and --timeout to a command, which prints "kind/name done" by default.
func newAction(cmd *cobra.Command, flags *genericclioptions.ConfigFlags, done string) action {
	return action{flags: flags, out: newOutput(cmd, done), timeout: timeoutFlag(cmd)}
}

// run calls do within the timeout, for the Cluster of a name.
func (a action) run(cmd *cobra.Command, cluster string, do func(context.Context, workspace) (runtime.Object, error)) error {
	show, err := a.out.printer(cmd.OutOrStdout())
	if err != nil {
		return err
	}
	ctx, cancel := a.timeout.bound(cmd.Context())
	defer cancel()
	w, err := enterBound(ctx, a.flags, cluster)
	if err != nil {
		return err
	}
	object, err := do(ctx, w)
	if err != nil {
		return err
	}
	return show(object)
}
