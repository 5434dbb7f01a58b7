// Package drain marks a Host as drained, and waits while the providers move its clusters to other hosts.
package drain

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

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
)

const pollInterval = 500 * time.Millisecond

// Drainer drains one host.
type Drainer struct {
	// Client is a client for the provider's workspace.
	Client dynamic.Interface
	Host   string
	// Timeout is how long Drain waits without progress.
	Timeout time.Duration
	// Out gets a line for each cluster that has moved, and the result.
	Out io.Writer
}

// Drain sets spec.drain, and returns when the host holds nothing that the installation needs.
func (d Drainer) Drain(ctx context.Context) error {
	host, err := d.setDrain(ctx, true)
	if err != nil {
		return err
	}
	if err := d.waitForClusters(ctx, host.Status.Phase == v1alpha1.HostLost); err != nil {
		return err
	}
	if err := d.waitForSnapshots(ctx); err != nil {
		return err
	}
	fmt.Fprintf(d.Out, "The host %s has no clusters, and takes none until slipway drain %[1]s --undo.\n", d.Host)
	return nil
}

// Undo clears spec.drain.
func (d Drainer) Undo(ctx context.Context) error {
	if _, err := d.setDrain(ctx, false); err != nil {
		return err
	}
	fmt.Fprintf(d.Out, "The host %s takes new clusters again.\n", d.Host)
	return nil
}

// setDrain patches spec.drain, and returns the Host as it was before. It refuses to drain a host whose clusters would
// have nowhere to go.
func (d Drainer) setDrain(ctx context.Context, drain bool) (*v1alpha1.Host, error) {
	hosts, err := kube.Hosts.On(d.Client).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("this workspace has no Hosts: give the provider's, such as --workspace %s",
			v1alpha1.DefaultExportPath)
	}
	if err != nil {
		return nil, err
	}
	var names []string
	for _, host := range hosts {
		names = append(names, host.Name)
	}
	i := slices.Index(names, d.Host)
	if i < 0 {
		return nil, fmt.Errorf("there is no Host %q: choose from %s", d.Host, cmp.Or(strings.Join(names, ", "), "none"))
	}

	host := hosts[i]
	needsTarget := host.Status.Clusters > 0 || host.Status.PeerAddress == ""
	if drain && needsTarget && !slices.ContainsFunc(hosts, d.canTakeClusters) {
		return nil, errors.New("no other host takes clusters: " +
			"add a host, or run slipway drain --undo on one that kubectl get hosts lists")
	}
	_, err = kube.Hosts.On(d.Client).Patch(ctx, d.Host, map[string]map[string]bool{"spec": {"drain": drain}})
	return host, err
}

// canTakeClusters reports whether the drained host's clusters can move to a host.
func (d Drainer) canTakeClusters(h *v1alpha1.Host) bool {
	return h.Name != d.Host && h.Status.Phase == v1alpha1.HostReady && h.Status.PeerAddress != "" && !h.Spec.Drain
}

// waitForClusters returns once it has seen no cluster on the host twice in a row. The host may still be placing a
// cluster that it had chosen before the drain. A move in flight counts as progress, unless the host is lost.
func (d Drainer) waitForClusters(ctx context.Context, hostIsLost bool) error {
	wasHere := map[string]bool{}
	wasEmpty := false
	lastProgress := time.Now()
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		placements, err := kube.Placements.On(d.Client).List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, fmt.Errorf("%w; the drain goes on", err)
		}
		var remaining []string
		for _, p := range placements {
			here := p.Spec.Host == d.Host || p.Spec.MovingTo == d.Host
			if here {
				remaining = append(remaining, displayName(p))
			}
			if wasHere[p.Name] && !here {
				fmt.Fprintf(d.Out, "%s is on %s\n", displayName(p), p.Spec.Host)
			}
			inFlight := here && p.Spec.MovingTo != "" && !hostIsLost
			if wasHere[p.Name] != here || inFlight {
				lastProgress = time.Now()
			}
			wasHere[p.Name] = here
		}

		if len(remaining) > 0 && time.Since(lastProgress) > d.Timeout {
			return false, fmt.Errorf("no cluster has moved for %s, with %d left, such as %s: each one's condition "+
				"Placed says why, or else the other hosts' logs; the drain goes on",
				d.Timeout, len(remaining), remaining[0])
		}
		done := wasEmpty && len(remaining) == 0
		wasEmpty = len(remaining) == 0
		return done, nil
	})
}

// displayName returns "NAME in WORKSPACE". It escapes the workspace's path, which a tenant can write.
func displayName(p *v1alpha1.Placement) string {
	workspace := strconv.Quote(cmp.Or(p.Spec.Workspace, p.Spec.LogicalCluster))
	return p.Spec.ClusterName + " in " + strings.Trim(workspace, `"`)
}

// waitForSnapshots returns when the host no longer has the only copy of any snapshot.
func (d Drainer) waitForSnapshots(ctx context.Context) error {
	var pending []state.ID
	err := wait.PollUntilContextTimeout(ctx, pollInterval, d.Timeout, true, func(context.Context) (_ bool, err error) {
		pending, err = d.listUnstoredSnapshots(ctx)
		return len(pending) == 0, err
	})
	if len(pending) > 0 {
		return fmt.Errorf("the host has no clusters, but the only copy of %d snapshots, such as %s: keep the host "+
			"until they are in the snapshot store, which slipway doctor checks there", len(pending), pending[0])
	}
	return err
}

func (d Drainer) listUnstoredSnapshots(ctx context.Context) (ids []state.ID, _ error) {
	records, err := kube.ConfigMaps.In(d.Client, v1alpha1.ProviderNamespace).List(ctx, metav1.ListOptions{})
	for _, record := range records {
		var s state.Snapshot
		isSnapshot := strings.HasPrefix(record.Name, "snapshot.") &&
			json.Unmarshal([]byte(record.Data[state.SharedKey]), &s) == nil
		if isSnapshot && s.Host == d.Host && !s.Stored && !s.MarkedForDeletion {
			ids = append(ids, s.ID)
		}
	}
	return ids, err
}
