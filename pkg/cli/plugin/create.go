package plugin

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

// creation is what the commands that make a Cluster share.
type creation struct {
	cluster v1alpha1.Cluster
	wait    bool
	ttl     time.Duration
	out     output
	timeout *patience
}

func newCreation(cmd *cobra.Command) *creation {
	c := &creation{out: newOutput(cmd, "created"), timeout: timeoutFlag(cmd)}
	specFlags(cmd, &c.cluster.Spec)
	cmd.Flags().DurationVar(&c.ttl, "ttl", 0, "delete the cluster this long after its creation")
	cmd.Flags().BoolVar(&c.wait, "wait", true, "wait until the cluster is Ready")
	return c
}

func createCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "create NAME", Short: "Create a Cluster, and wait until it is Ready", Args: command.Args(1, 1)}
	c := newCreation(cmd)
	fromFlag(cmd, &c.cluster.Spec)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return c.run(cmd, flags, args[0], func(context.Context, workspace) error { return nil })
	}
	return cmd
}

// run calls prepare once the flags have been checked.
func (c *creation) run(cmd *cobra.Command, flags *genericclioptions.ConfigFlags, name string, prepare func(context.Context, workspace) error) error {
	show, err := c.out.printer(cmd.OutOrStdout())
	if err != nil {
		return err
	}
	c.cluster.Name = name
	if cmd.Flags().Changed("ttl") {
		if err := checkTTL(c.ttl); err != nil {
			return err
		}
		c.cluster.Spec.TTL = &metav1.Duration{Duration: c.ttl}
	}
	w, err := enterBound(cmd.Context(), flags, name)
	if err != nil {
		return err
	}
	ctx, cancel := c.timeout.bound(cmd.Context())
	defer cancel()
	if err := prepare(ctx, w); err != nil {
		return err
	} else if err := w.FitToSnapshot(ctx, &c.cluster.Spec, cmd.ErrOrStderr()); err != nil {
		return err
	}
	created, err := w.Clusters.Create(cmd.Context(), &c.cluster)
	if apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("%w: give another name, or use it with kubectl slipway kubeconfig %s", err, c.cluster.Name)
	} else if err != nil {
		return err
	}
	if c.wait && created.Spec.Power == v1alpha1.PowerOff && created.Spec.From.Snapshot != "" {
		if created, err = w.AwaitData(ctx, created); err != nil {
			return fmt.Errorf("%w; the Cluster stays until kubectl slipway delete %s", err, name)
		}
	}
	if wait := c.wait && created.Spec.Power != v1alpha1.PowerOff; !wait || c.out.format() == "" {
		if err := show(created); err != nil || !wait {
			return err
		}
	}
	ready, err := w.AwaitReady(ctx, created, cmd.ErrOrStderr())
	if err != nil {
		return fmt.Errorf("%w; the Cluster stays until kubectl slipway delete %s", err, created.Name)
	}
	if c.out.format() != "" {
		return show(ready)
	}
	if meta.IsStatusConditionTrue(ready.Status.Conditions, v1alpha1.ConditionKubeconfigReady) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Next: kubectl slipway kubeconfig %[1]s --file %[1]s.kubeconfig\n", ready.Name)
	}
	if meta.IsStatusConditionTrue(ready.Status.Conditions, v1alpha1.ConditionMounted) {
		fmt.Fprintf(cmd.ErrOrStderr(), "With kcp's own plugin: kubectl ws :%s\n", w.Path.Join(ready.Name))
	}
	return nil
}

// fromFlag refuses an empty name, as from an unset variable, which would give an empty cluster.
func fromFlag(cmd *cobra.Command, spec *v1alpha1.ClusterSpec) {
	cmd.Flags().Func("from-snapshot", "start as a clone of this `Snapshot`", func(name string) error {
		spec.From.Snapshot = name
		if name == "" {
			return errors.New("it has to name a Snapshot")
		}
		return nil
	})
}

func specFlags(cmd *cobra.Command, spec *v1alpha1.ClusterSpec) {
	f := cmd.Flags()
	f.StringVar(&spec.Version, "version", "", "pin the cluster to a k3s version of the operator's catalogue")
	f.StringVar(&spec.Channel, "channel", "", "the channel that picks the version (default stable)")
	f.StringVar((*string)(&spec.UpdatePolicy), "update-policy", "", "External stays on the first version that the channel picks (default Automatic)")
	f.StringVar((*string)(&spec.Power), "power", "", "On never sleeps, and Off runs nothing (default Auto)")
	f.Func("idle-timeout", "the `duration` with no use after which it sleeps (default 15m)", func(text string) error {
		timeout, err := time.ParseDuration(text)
		spec.IdleTimeout = &metav1.Duration{Duration: timeout}
		return err
	})
	f.StringVar(&spec.Networking.PodCIDR, "pod-cidr", "", "the pods' address range (default 10.42.0.0/16)")
	f.StringVar(&spec.Networking.ServiceCIDR, "service-cidr", "", "the Services' address range (default 10.43.0.0/16)")
	f.StringVar(&spec.Networking.DNSDomain, "dns-domain", "", "the Services' DNS suffix (default cluster.local)")
	f.StringVar((*string)(&spec.Networking.CNI), "cni", "", "None leaves the pods' network to you (default Flannel)")
	spec.Mount = f.Bool("mount", true, "make a child workspace that leads into the cluster")
	// These are sent only when they are given: a clone inherits what its spec leaves out.
	f.BoolFunc("secrets", "bridge the cluster to the workspace's Vault (default true)", optionalBool(&spec.Secrets.Enabled))
	f.BoolFunc("inherit-access", "a clone inherits the access settings that no flag gives (default true)", optionalBool(&spec.InheritAccess))
	f.StringVar((*string)(&spec.Secrets.Access), "secrets-access", "", "ReadWrite lets PushSecrets write there (default ReadOnly, or for a clone its source's)")
	f.Var((*pathList)(&spec.Secrets.Paths), "secrets-paths", "the only paths of the Vault that it reaches (default all, or for a clone its source's)")
	placementFlags(cmd, spec)
}

// optionalBool returns the function of a flag that leaves its field nil unless it is given.
func optionalBool(field **bool) func(string) error {
	return func(text string) error {
		value, err := strconv.ParseBool(text)
		*field = &value
		return err
	}
}

// pathList is a flag of paths. It keeps an empty one, as from an unset variable, for kcp to refuse: an empty list would mean
// all.
type pathList []string

func (p *pathList) Type() string   { return "paths" }
func (p *pathList) String() string { return strings.Join(*p, ",") }

func (p *pathList) Set(text string) error {
	*p = append(*p, strings.Split(text, ",")...)
	return nil
}
