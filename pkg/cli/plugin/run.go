package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

// signalled is added to a signal's number to make an exit code, as in a shell.
const signalled = 128

type job struct {
	cluster   v1alpha1.Cluster
	keep      bool
	artifacts string
	timeout   *patience
	pool      v1alpha1.NodePoolSpec
	images    []string

	workspace workspace
	notes     io.Writer
	signals   chan os.Signal
}

func runCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	j := &job{}
	j.cluster.Spec.TTL = &metav1.Duration{}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command with a cluster of its own",
		Long: `Create a cluster, run a command with KUBECONFIG set to it, and purge the cluster.

Signals go to the command, and its exit code is this one's. If this process is killed, the cluster is
deleted when its ttl runs out.`,
		Example:               "  kubectl slipway run --artifacts out -- make e2e",
		Args:                  command.Args(1, -1),
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if j.workspace, err = enter(flags); err != nil {
				return err
			}
			j.notes = cmd.ErrOrStderr()
			return j.run(cmd.Context(), args)
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	specFlags(cmd, &j.cluster.Spec)
	fromFlag(cmd, &j.cluster.Spec)
	j.timeout = timeoutFlag(cmd)
	f.Lookup("timeout").Usage = "how long to wait for the cluster; 0 is without end"
	f.StringVar(&j.cluster.Name, "name", "", "the Cluster's name (else run- and random letters)")
	f.DurationVar(&j.cluster.Spec.TTL.Duration, "ttl", userclient.DefaultTTL, "how long the cluster outlives this process, if that is killed or keeps it")
	f.Int32Var(&j.pool.Min, "nodes", 0, "give the cluster this many nodes before the command starts")
	f.StringVar(&j.pool.Class, "node-class", "", "their class (else the catalogue's first)")
	f.StringArrayVar(&j.images, "load", nil, "an `archive` of images for them, as for kubectl slipway load; it may be repeated")
	f.BoolVar(&j.keep, "keep-on-failure", false, "if the command fails, leave the cluster until its ttl runs out")
	f.StringVar(&j.artifacts, "artifacts", "", "save the cluster's events and logs in a `folder`")
	return cmd
}

func (j *job) run(ctx context.Context, args []string) error {
	// These checks come before there is a cluster to wait for.
	if _, err := exec.LookPath(args[0]); errors.Is(err, os.ErrPermission) {
		return command.Exit{Code: 126, Err: err}
	} else if err != nil {
		return command.Exit{Code: 127, Err: err}
	}
	if err := checkTTL(j.cluster.Spec.TTL.Duration); err != nil {
		return err
	}
	if err := j.checkNodes(ctx); err != nil {
		return err
	}
	if j.artifacts != "" {
		if err := os.MkdirAll(j.artifacts, 0o755); err != nil {
			return fmt.Errorf("--artifacts: %w", err)
		}
	}
	if j.cluster.Name == "" {
		j.cluster.GenerateName = "run-"
	}
	j.signals = make(chan os.Signal, 4)
	signal.Notify(j.signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer signal.Stop(j.signals)
	starting, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	starting, cancel := j.timeout.bound(starting)
	defer cancel()

	lease, err := j.workspace.Borrow(starting, &j.cluster, j.notes)
	if err != nil {
		return err
	}
	fmt.Fprintf(j.notes, "created cluster %s in %s\n", lease.Cluster.Name, j.workspace.Path)
	err = j.open(starting, lease)
	if len(j.signals) > 0 {
		j.warn(lease.Return(ctx))
		return command.Exit{Code: signalled + int((<-j.signals).(syscall.Signal)), Err: errors.New("interrupted")}
	}
	if err == nil {
		err = j.execute(lease, args)
	}
	j.finish(context.WithoutCancel(ctx), lease, err != nil)
	return err
}

func (j *job) checkNodes(ctx context.Context) error {
	switch {
	case j.pool.Min < 0:
		return errors.New("--nodes cannot be negative")
	case j.pool.Min == 0 && j.pool.Class != "":
		return errors.New("--node-class needs --nodes")
	case j.pool.Min == 0:
		return checkArchives(j.images)
	}
	ctx, cancel := j.timeout.bound(ctx)
	defer cancel()
	catalog, err := j.workspace.catalog(ctx)
	if err != nil {
		return err
	}
	var names []string
	for _, class := range catalog.Status.NodeClasses {
		names = append(names, class.Name)
	}
	if len(names) == 0 {
		return errors.New("--nodes: this installation has no node classes: ask its operator for --node-classes or --local-nodes")
	} else if j.pool.Class = cmp.Or(j.pool.Class, names[0]); !slices.Contains(names, j.pool.Class) {
		return fmt.Errorf("--node-class %q is not in the catalogue: choose from %s", j.pool.Class, strings.Join(names, ", "))
	} else if most := catalog.Status.NodeClasses[slices.Index(names, j.pool.Class)].MaxMachines; most > 0 && int64(j.pool.Min) > most {
		return fmt.Errorf("--nodes %d is above the %d machines that the operator allows the class %s", j.pool.Min, most, j.pool.Class)
	}
	return checkArchives(j.images)
}

func (j *job) open(ctx context.Context, lease *userclient.Lease) (err error) {
	var pool *v1alpha1.NodePool
	if j.pool.Min > 0 { // first, so that a cluster that still has to boot does not roll as well
		if pool, err = j.workspace.NewPool(ctx, lease.Cluster, j.pool.Class, j.pool.Min); err != nil {
			return err
		}
	}
	if err := lease.Open(ctx); err != nil {
		return err
	}
	if len(j.images) > 0 {
		config, err := clientcmd.RESTConfigFromKubeConfig(lease.Kubeconfig)
		if err == nil {
			err = load(ctx, config, j.images, os.Stdin, j.notes)
		}
		if err != nil {
			return err
		}
	}
	if pool == nil {
		return nil
	}
	return j.workspace.AwaitNodes(ctx, pool, j.notes)
}

// finish only warns: a job's verdict is its command's.
// A signal now cuts the waiting short, and the cluster is deleted all the same.
func (j *job) finish(ctx context.Context, lease *userclient.Lease, failed bool) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	if j.artifacts != "" {
		j.warn(j.saveArtifacts(ctx, lease))
	}
	if !failed || !j.keep {
		j.warn(lease.Return(ctx))
		return
	}
	until, err := lease.Keep(ctx)
	j.warn(err)
	if err != nil {
		return
	}
	next := "kubectl describe cluster " + lease.Cluster.Name
	if lease.Kubeconfig != nil {
		next = "kubectl slipway kubeconfig " + lease.Cluster.Name + " --role admin"
	}
	fmt.Fprintf(j.notes, "kept cluster %s until %s: %s\n", lease.Cluster.Name, until.Format(time.RFC3339), next)
}

func (j *job) warn(err error) {
	if err != nil {
		fmt.Fprintln(j.notes, "warning:", command.OneLine(err))
	}
}

func (j *job) execute(lease *userclient.Lease, args []string) error {
	dir, err := os.MkdirTemp("", "slipway-run-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := os.WriteFile(kubeconfig, lease.Kubeconfig, 0o600); err != nil {
		return err
	}
	cmd := exec.Command(args[0], args[1:]...) //nolint:noctx // signals are passed on, and it decides when to end
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "SLIPWAY_CLUSTER="+lease.Cluster.Name)
	if err := cmd.Start(); err != nil {
		return command.Exit{Code: 126, Err: err}
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case sig := <-j.signals:
			_ = cmd.Process.Signal(sig) // it may just have ended
		case err := <-ended:
			exit, failed := errors.AsType[*exec.ExitError](err)
			if !failed {
				return err
			}
			if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return command.Exit{Code: signalled + int(status.Signal())}
			}
			return command.Exit{Code: exit.ExitCode()}
		}
	}
}
