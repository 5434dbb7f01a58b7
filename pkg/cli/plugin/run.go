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
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

// These exit codes are the ones that a shell uses.
const (
	exitCannotExecute = 126
	exitNotFound      = 127
	exitSignalBase    = 128
)

type runOptions struct {
	*runner
	cluster       v1alpha1.Cluster
	nodes         int32
	nodeClass     string
	archives      []string
	keepOnFailure bool
	artifactsDir  string

	workspace *workspace
	stderr    io.Writer
	signals   chan os.Signal
}

func newRunCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command against a temporary cluster, as in CI",
		Long: `Create a cluster, run a command against it, and then purge the cluster.

The command gets the cluster's admin kubeconfig in $KUBECONFIG, and its name in $SLIPWAY_CLUSTER.
Signals are forwarded to the command, and run exits with its exit code. If run itself is killed, the
cluster is deleted when its --ttl expires.`,
		Example:               "  kubectl slipway run --artifacts out -- make e2e",
		Args:                  command.Args(1, -1),
		DisableFlagsInUseLine: true,
	}
	o := &runOptions{runner: newRunner(cmd, flags)}
	o.cluster.Spec.TTL = &metav1.Duration{}
	f := cmd.Flags()
	f.SetInterspersed(false)
	addSpecFlags(f, &o.cluster.Spec)
	o.addTemplateFlags(&o.cluster.Spec)
	addFromSnapshotFlag(f, &o.cluster.Spec)
	f.Lookup("timeout").Usage = "how long to wait for the cluster, not for the command; 0 means no limit"
	f.StringVar(&o.cluster.Name, "name", "", "the cluster's name (default: run- and a random suffix)")
	f.DurationVar(&o.cluster.Spec.TTL.Duration, "ttl", userclient.DefaultTTL,
		"how long the cluster stays if run is killed, or with --keep-on-failure")
	f.Int32Var(&o.nodes, "nodes", 0, "add this many nodes before the command starts")
	f.StringVar(&o.nodeClass, "node-class", "", "the class of the nodes (default: the first in the catalog)")
	f.StringArrayVar(&o.archives, "load", nil, "load an image `archive`, as kubectl slipway load does; can be repeated")
	f.BoolVar(&o.keepOnFailure, "keep-on-failure", false, "if the command fails, keep the cluster until --ttl expires")
	f.StringVar(&o.artifactsDir, "artifacts", "", "save the cluster's objects, events and logs in this `folder`")

	o.complete = o.prepare
	cmd.RunE = func(*cobra.Command, []string) error { return o.run(cmd.Context()) }
	return cmd
}

// prepare checks and completes the options, so that a mistake shows before there is a cluster to wait for.
func (o *runOptions) prepare() (err error) {
	o.stderr = o.cmd.ErrOrStderr()
	if o.workspace, err = newWorkspace(o.flags); err != nil {
		return err
	}
	if o.cluster.Name == "" {
		o.cluster.GenerateName = "run-"
	}

	_, err = exec.LookPath(o.args[0])
	if errors.Is(err, os.ErrPermission) {
		return command.ExitError{Code: exitCannotExecute, Err: err}
	}
	if err != nil {
		return command.ExitError{Code: exitNotFound, Err: err}
	}

	if err := validateTTL(o.cluster.Spec.TTL.Duration); err != nil {
		return err
	}
	if err := o.completeNodeClass(); err != nil {
		return err
	}
	if err := validateArchives(o.archives); err != nil {
		return err
	}
	if o.artifactsDir != "" {
		if err := os.MkdirAll(o.artifactsDir, 0o755); err != nil {
			return fmt.Errorf("--artifacts: %w", err)
		}
	}
	return nil
}

// completeNodeClass checks --nodes and --node-class against the Catalog, and defaults the class.
func (o *runOptions) completeNodeClass() error {
	switch {
	case o.nodes < 0:
		return errors.New("--nodes cannot be negative")
	case o.nodes == 0 && o.nodeClass != "":
		return errors.New("--node-class needs --nodes")
	case o.nodes == 0:
		return nil
	}

	ctx, cancel := o.withTimeout(o.cmd.Context())
	defer cancel()
	catalog, err := o.workspace.Catalogs.WaitForDefault(ctx)
	if err != nil {
		return err
	}
	classes := catalog.Status.NodeClasses
	if len(classes) == 0 {
		return errors.New("--nodes: this installation has no node classes: " +
			"ask its operator for --node-classes or --local-nodes")
	}

	o.nodeClass = cmp.Or(o.nodeClass, classes[0].Name)
	var others []string
	for _, class := range classes {
		if class.Name != o.nodeClass {
			others = append(others, class.Name)
			continue
		}
		if class.MaxMachines > 0 && int64(o.nodes) > class.MaxMachines {
			return fmt.Errorf("--nodes %d is above the %d machines that the operator allows the class %s",
				o.nodes, class.MaxMachines, class.Name)
		}
		return nil
	}
	return fmt.Errorf("--node-class %q is not in the catalog: choose from %s",
		o.nodeClass, strings.Join(others, ", "))
}

func (o *runOptions) run(ctx context.Context) error {
	o.signals = make(chan os.Signal, 4)
	signal.Notify(o.signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer signal.Stop(o.signals)
	// Every signal cancels the setup. SIGINT and SIGTERM already cancel ctx.
	setupCtx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	setupCtx, cancel := o.withTimeout(setupCtx)
	defer cancel()

	ephemeral, err := o.workspace.CreateEphemeralCluster(setupCtx, &o.cluster, o.stderr)
	if err != nil {
		return err
	}
	fmt.Fprintf(o.stderr, "created cluster %s in %s\n", ephemeral.Cluster.Name, o.workspace.Path)

	err = o.setUp(setupCtx, ephemeral)
	if len(o.signals) > 0 {
		o.warn(ephemeral.Delete(ctx))
		received := (<-o.signals).(syscall.Signal)
		return command.ExitError{Code: exitSignalBase + int(received), Err: errors.New("interrupted")}
	}
	if err == nil {
		err = o.execute(ephemeral)
	}
	o.tearDown(context.WithoutCancel(ctx), ephemeral, err != nil)
	return err
}

// setUp waits until the cluster is Ready, and has its images and its nodes.
func (o *runOptions) setUp(ctx context.Context, ephemeral *userclient.EphemeralCluster) (err error) {
	// The pool is created first. Otherwise a cluster that still has to boot would then have to roll as well.
	var pool *v1alpha1.NodePool
	if o.nodes > 0 {
		if pool, err = o.workspace.NodePools.CreateFixed(ctx, ephemeral.Cluster, o.nodeClass, o.nodes); err != nil {
			return err
		}
	}
	if err := ephemeral.WaitForReady(ctx); err != nil {
		return err
	}

	if len(o.archives) > 0 {
		config, err := clientcmd.RESTConfigFromKubeConfig(ephemeral.Kubeconfig)
		if err != nil {
			return err
		}
		if err := loadArchives(ctx, config, o.archives, os.Stdin, o.stderr); err != nil {
			return err
		}
	}
	if pool == nil {
		return nil
	}
	return o.workspace.NodePools.WaitForNodes(ctx, pool, o.stderr)
}

// execute runs the user's command, and forwards signals to it.
func (o *runOptions) execute(ephemeral *userclient.EphemeralCluster) error {
	dir, err := os.MkdirTemp("", "slipway-run-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := os.WriteFile(kubeconfig, ephemeral.Kubeconfig, 0o600); err != nil {
		return err
	}

	child := exec.Command(o.args[0], o.args[1:]...) //nolint:noctx // it gets the signals, and decides when to exit
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "SLIPWAY_CLUSTER="+ephemeral.Cluster.Name)
	if err := child.Start(); err != nil {
		return command.ExitError{Code: exitCannotExecute, Err: err}
	}

	exited := make(chan error, 1)
	go func() { exited <- child.Wait() }()
	for {
		select {
		case sig := <-o.signals:
			_ = child.Process.Signal(sig) // it may just have exited
		case err := <-exited:
			return withSameExitCode(err)
		}
	}
}

// withSameExitCode converts the error of a child's Wait into one that makes this process exit with the same code.
func withSameExitCode(waitErr error) error {
	exit, ok := errors.AsType[*exec.ExitError](waitErr)
	if !ok {
		return waitErr
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return command.ExitError{Code: exitSignalBase + int(status.Signal())}
	}
	return command.ExitError{Code: exit.ExitCode()}
}

// tearDown saves the artifacts, and deletes or keeps the cluster. It only warns about failures, because the exit code
// is the command's. A signal cuts its waits short, but the cluster is still deleted.
func (o *runOptions) tearDown(ctx context.Context, ephemeral *userclient.EphemeralCluster, failed bool) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	if o.artifactsDir != "" {
		o.warn(o.saveArtifacts(ctx, ephemeral))
	}
	if !failed || !o.keepOnFailure {
		o.warn(ephemeral.Delete(ctx))
		return
	}

	expiry, err := ephemeral.Keep(ctx)
	if err != nil {
		o.warn(err)
		return
	}
	name := ephemeral.Cluster.Name
	next := "kubectl describe cluster " + name
	if ephemeral.Kubeconfig != nil {
		next = "kubectl slipway kubeconfig " + name + " --role admin"
	}
	fmt.Fprintf(o.stderr, "kept cluster %s until %s: %s\n", name, expiry.Format(time.RFC3339), next)
}

func (o *runOptions) warn(err error) {
	if err != nil {
		fmt.Fprintln(o.stderr, "warning:", command.OneLine(err))
	}
}
