package plugin

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func createCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		cluster v1alpha1.Cluster
		wait    bool
		ttl     time.Duration
	)
	cmd := &cobra.Command{Use: "create NAME", Short: "Create a Cluster, and wait until it is Ready", Args: command.Args(1, 1)}
	out, timeout := newOutput(cmd, "created"), timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		show, err := out.printer(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		if cluster.Name = args[0]; cmd.Flags().Changed("ttl") {
			if err := checkTTL(ttl); err != nil {
				return err
			}
			cluster.Spec.TTL = &metav1.Duration{Duration: ttl}
		}
		w, err := enterBound(cmd.Context(), flags, cluster.Name)
		if err != nil {
			return err
		}
		created, err := w.Clusters.Create(cmd.Context(), &cluster)
		if err != nil {
			return err
		}
		if wait = wait && created.Spec.Power != v1alpha1.PowerOff; !wait || out.format() == "" {
			if err := show(created); err != nil || !wait {
				return err
			}
		}
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		ready, err := w.AwaitReady(ctx, created, cmd.ErrOrStderr())
		if err != nil {
			return fmt.Errorf("%w; the Cluster stays until kubectl slipway delete %s", err, created.Name)
		}
		if out.format() != "" {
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
	specFlags(cmd, &cluster.Spec)
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "delete the cluster this long after its creation")
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until the cluster is Ready")
	return cmd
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
	// Sent only when it is given, as an export of an earlier release would refuse it.
	f.BoolFunc("secrets", "bridge the cluster to the workspace's Vault (default true)", func(text string) error {
		enabled, err := strconv.ParseBool(text)
		spec.Secrets.Enabled = &enabled
		return err
	})
	f.StringVar((*string)(&spec.Secrets.Access), "secrets-access", "", "ReadWrite lets PushSecrets write there (default ReadOnly)")
	f.Var((*pathList)(&spec.Secrets.Paths), "secrets-paths", "the only paths of the Vault that it reaches (default all)")
}

// pathList keeps an empty path for kcp to refuse. Dropped, as by an unset variable, it would mean all.
type pathList []string

func (p *pathList) Type() string   { return "paths" }
func (p *pathList) String() string { return strings.Join(*p, ",") }

func (p *pathList) Set(text string) error {
	*p = append(*p, strings.Split(text, ",")...)
	return nil
}
