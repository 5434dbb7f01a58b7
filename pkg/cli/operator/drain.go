package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
)

const drainInterval = 500 * time.Millisecond

func drainCommand() *cobra.Command {
	var (
		kubeconfig, workspace string
		undo                  bool
		patience              time.Duration
	)
	cmd := &cobra.Command{
		Use:   "drain HOST",
		Short: "Move a host's clusters to other hosts, and keep new ones off it",
		Long: `Move a host's clusters to other hosts, and keep new ones off it until --undo.

It sets spec.drain on the Host, and waits. The hosts go on if it is interrupted. It runs anywhere, with the
provider's kubeconfig or an admin's.`,
		Args: command.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			home, err := enterHome(kubeconfig, workspace)
			if err != nil {
				return err
			} else if patience <= 0 {
				return errors.New("--timeout has to be above zero")
			}
			d := &drain{home: home, host: args[0], out: cmd.OutOrStdout()}
			if err := d.mark(cmd.Context(), !undo); err != nil {
				return err
			} else if undo {
				fmt.Fprintf(d.out, "The host %s takes new clusters again.\n", d.host)
				return nil
			}
			return d.await(cmd.Context(), patience)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", "the provider's kubeconfig, or an admin's (else $KUBECONFIG)")
	flags.StringVar(&workspace, "workspace", "", "the provider's workspace (else the one that the kubeconfig leads to)")
	flags.BoolVar(&undo, "undo", false, "let the host take new clusters again; none moves back")
	flags.DurationVar(&patience, "timeout", time.Minute, "how long to wait while no cluster moves")
	return cmd
}

// enterHome returns a client for the provider's workspace.
func enterHome(kubeconfig, workspace string) (dynamic.Interface, error) {
	config, err := loadKubeconfig(kubeconfig, "", "the provider's")
	if err != nil {
		return nil, err
	}
	config.Timeout = 30 * time.Second
	if workspace == "" {
		return dynamic.NewForConfig(config)
	}
	path, err := kube.ParseWorkspace(workspace)
	if err != nil {
		return nil, fmt.Errorf("--workspace: %w", err)
	}
	return kube.WorkspaceClient(config, path)
}

type drain struct {
	home dynamic.Interface
	host string
	lost bool
	out  io.Writer
}

func (d *drain) mark(ctx context.Context, on bool) error {
	all, err := kube.Hosts.On(d.home).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("this workspace has no Hosts: give the provider's, such as --workspace %s", v1alpha1.DefaultExportPath)
	} else if err != nil {
		return err
	}
	var names []string
	others := false
	for _, host := range all {
		names = append(names, host.Name)
		others = others || (host.Name != d.host && host.Status.Phase == v1alpha1.HostReady && host.Status.PeerAddress != "" && !host.Spec.Drain)
	}
	i := slices.Index(names, d.host)
	switch {
	case i < 0:
		return fmt.Errorf("there is no Host %q: choose from %s", d.host, cmp.Or(strings.Join(names, ", "), "none"))
	case on && !others && (all[i].Status.Clusters > 0 || all[i].Status.PeerAddress == ""):
		return errors.New("no other host takes clusters: add one, or run slipway drain --undo on one, as kubectl get hosts lists them")
	}
	d.lost = all[i].Status.Phase == v1alpha1.HostLost
	var patch struct {
		Spec struct {
			Drain bool `json:"drain"`
		} `json:"spec"`
	}
	patch.Spec.Drain = on
	_, err = kube.Hosts.On(d.home).Patch(ctx, d.host, patch)
	return err
}

func nameOf(p *v1alpha1.Placement) string {
	return p.Spec.ClusterName + " in " + strings.Trim(strconv.Quote(cmp.Or(p.Spec.Workspace, p.Spec.LogicalCluster)), `"`) // a tenant can write the path
}

// await returns once it has twice in a row seen no cluster on the host, which may still be placing one that it had chosen
// before the drain.
func (d *drain) await(ctx context.Context, patience time.Duration) error {
	var (
		staying  = map[string]bool{}
		progress = time.Now()
	)
	for wasEmpty := false; ; {
		all, err := kube.Placements.On(d.home).List(ctx, metav1.ListOptions{})
		if err != nil {
			return fmt.Errorf("%w; the drain goes on", err)
		}
		var left []string
		for _, p := range all {
			here := p.Spec.Host == d.host || p.Spec.MovingTo == d.host
			if here {
				left = append(left, nameOf(p))
			} else if staying[p.Name] {
				fmt.Fprintf(d.out, "%s is on %s\n", nameOf(p), p.Spec.Host)
			}
			if staying[p.Name] != here || (here && p.Spec.MovingTo != "" && !d.lost) {
				progress = time.Now()
			}
			staying[p.Name] = here
		}
		if len(left) == 0 && wasEmpty {
			if err := d.awaitSnapshots(ctx, patience); err != nil {
				return err
			}
			fmt.Fprintf(d.out, "The host %s has no clusters, and takes none until slipway drain %[1]s --undo.\n", d.host)
			return nil
		}
		wasEmpty = len(left) == 0
		if !wasEmpty && time.Since(progress) > patience {
			return fmt.Errorf("no cluster has moved for %[2]s, with %[1]d left, such as %[3]s: each one's condition Placed says why, or else the other hosts' logs; the drain goes on", len(left), patience, left[0])
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(drainInterval):
		}
	}
}

// awaitSnapshots returns when no snapshot's only copy is on the host.
func (d *drain) awaitSnapshots(ctx context.Context, patience time.Duration) error {
	var waiting []string
	err := wait.PollUntilContextTimeout(ctx, drainInterval, patience, true, func(context.Context) (bool, error) {
		all, err := kube.ConfigMaps.In(d.home, v1alpha1.ProviderNamespace).List(ctx, metav1.ListOptions{})
		waiting = nil
		for _, stored := range all {
			var s state.Snapshot
			if strings.HasPrefix(stored.Name, "snapshot.") && json.Unmarshal([]byte(stored.Data[state.SharedKey]), &s) == nil && s.Host == d.host && !s.Stored && !s.MarkedForDeletion {
				waiting = append(waiting, string(s.ID))
			}
		}
		return len(waiting) == 0, err
	})
	if len(waiting) > 0 {
		return fmt.Errorf("the host has no clusters, but the only copy of %d snapshots, such as %s: keep it until they are in the store, of which slipway doctor tells there", len(waiting), waiting[0])
	}
	return err
}
