package hosts

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// followChanges rests restFactor times as long as a round took, and at least minRest.
const restFactor, minRest = 4, 20 * time.Millisecond

// followChanges keeps the front's routes.
func (r *Registry) followChanges(ctx context.Context) {
	r.noteStale()
	if !r.shared {
		return
	}
	var written *state.Routes
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.stale:
		}
		began, err := time.Now(), error(nil)
		if written == nil {
			written, err = r.config.Dir.Routes().Load()
		}
		wanted := r.routes()
		if err == nil {
			err = r.config.Dir.Routes().Update(written, wanted)
		}
		written = wanted
		if err != nil {
			slog.Error("write the front's routes", "error", err)
			written = nil
			time.AfterFunc(renewInterval, r.noteStale)
		}
		time.Sleep(max(restFactor*time.Since(began), minRest))
	}
}

func (r *Registry) routes() *state.Routes {
	routes := &state.Routes{Names: map[string]string{}, Hosts: map[string]string{}, Ports: map[string]string{}, Peers: state.Peers{}}
	for _, host := range r.hosts.List() {
		switch {
		case host.Name == r.Name():
		case host.Status.Phase == v1alpha1.HostReady:
			routes.Peers[host.Name] = host.Status.PeerAddress
		case host.Status.Phase == v1alpha1.HostLost:
			routes.Lost = append(routes.Lost, host.Name)
		}
	}
	slices.Sort(routes.Lost)
	for _, claim := range r.allClaims() {
		switch p := r.Placement(claim.Holder); {
		case p == nil || p.Spec.ID == "":
		case claim.Name != "":
			routes.Names[claim.Name] = p.Spec.ID
		default:
			routes.Ports[strconv.Itoa(int(claim.Port))] = p.Spec.ID
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, all := range r.index.byKey {
		if id := all[0].Spec.ID; id != "" {
			routes.Names[string(state.ObjectName(key.LogicalCluster.String(), key.Name))], routes.Hosts[id] = id, all[0].Spec.Host
		}
	}
	return routes
}
