package plugin

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/client/usercontext"
)

type (
	// configFlags are kubectl's global flags, such as --kubeconfig.
	configFlags = genericclioptions.ConfigFlags
	// workspace is the clientset for the workspace that those flags select.
	workspace = userclient.Workspace
)

// newWorkspace returns the clientset for the workspace that the flags select. If they select the context of a cluster,
// that is the cluster's workspace. It sends no request.
func newWorkspace(flags *configFlags) (*workspace, error) {
	config, err := usercontext.WorkspaceConfig(func(context string) clientcmd.ClientConfig {
		defer func(given *string) { flags.Context = given }(flags.Context)
		flags.Context = &context
		return flags.ToRawKubeConfigLoader()
	}, *flags.Context)
	// Without any kubeconfig, kubectl's loader falls back to a local port.
	usesFallback := err == nil && config.Host == clientcmd.ClusterDefaults.Server
	if usesFallback || clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no kcp is configured: give a workspace's kubeconfig in --kubeconfig or $KUBECONFIG")
	}
	if err != nil {
		return nil, err
	}
	config.Host = cmp.Or(*flags.APIServer, config.Host)
	return userclient.NewForConfig(config)
}

// runner runs the body of one command in the user's workspace, within the command's --timeout. Each of its methods
// whose name starts with "run" sets the command's body, and returns the command.
type runner struct {
	cmd     *cobra.Command
	flags   *configFlags
	timeout time.Duration
	// out is nil unless the command prints Kubernetes objects.
	out *output
	// args are the positional arguments, once the command line has been parsed.
	args []string
	// complete is optional. It validates and completes the command's own options, before the body runs.
	complete func() error
}

// newRunner adds --timeout to cmd, and sets cmd.PreRunE to validate the command line.
func newRunner(cmd *cobra.Command, flags *configFlags) *runner {
	r := &runner{cmd: cmd, flags: flags}
	cmd.Flags().DurationVar(&r.timeout, "timeout", 5*time.Minute, "how long to wait; 0 means no limit")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		r.args = args
		if r.timeout < 0 {
			return errors.New("--timeout cannot be negative")
		}
		if r.out != nil { // a bad -o must fail before the command changes anything
			if err := r.out.validate(); err != nil {
				return err
			}
		}
		if r.complete == nil {
			return nil
		}
		return r.complete()
	}
	return r
}

// withOutput adds -o to the command, and returns r. Without that flag, an object is printed as "kind/name verb".
func (r *runner) withOutput(verb string) *runner {
	r.out = newOutput(r.cmd, verb)
	return r
}

func (r *runner) print(obj runtime.Object) error { return r.out.print(r.cmd.OutOrStdout(), obj) }

// printResult prints obj, unless the call that returned it has failed.
func (r *runner) printResult(obj runtime.Object, err error) error {
	if err != nil {
		return err
	}
	return r.print(obj)
}

func (r *runner) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, r.timeout)
}

type workspaceFunc func(context.Context, *workspace) error

// runInWorkspace makes the command call body with the user's workspace, which need not be bound.
func (r *runner) runInWorkspace(body workspaceFunc) *cobra.Command {
	r.cmd.RunE = func(*cobra.Command, []string) error {
		w, err := newWorkspace(r.flags)
		if err != nil {
			return err
		}
		ctx, cancel := r.withTimeout(r.cmd.Context())
		defer cancel()
		return body(ctx, w)
	}
	return r.cmd
}

// runInBoundWorkspace is like runInWorkspace, but first checks that the workspace is bound. The first argument must
// name a Cluster. The check lists only that one, because the user may have rights on no other.
func (r *runner) runInBoundWorkspace(body workspaceFunc) *cobra.Command {
	return r.runInWorkspace(func(ctx context.Context, w *workspace) error {
		if err := w.CheckBound(ctx, r.args[0]); err != nil {
			return err
		}
		return body(ctx, w)
	})
}
