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

// After each write of the routes, syncRoutes pauses for pauseFactor times as long as that took, and at least minPause.
const pauseFactor, minPause = 4, 20 * time.Millisecond

// syncRoutes keeps the routes on disk, from which the front learns where each cluster is, until ctx ends.
func (m *Multi) syncRoutes(ctx context.Context) {
	var written *state.Routes
	for m.routesStale.Fire(); ; {
		select {
		case <-ctx.Done():
			return
		case <-m.routesStale:
		}
		began := time.Now()
		var err error
		if written, err = m.writeRoutes(written); err != nil {
			slog.Error("write the front's routes", "error", err)
			time.AfterFunc(renewInterval, m.routesStale.Fire)
		}
		time.Sleep(max(pauseFactor*time.Since(began), minPause))
	}
}

// writeRoutes takes the routes that are on disk, or nil if they are not known, and returns those that are there now.
func (m *Multi) writeRoutes(written *state.Routes) (_ *state.Routes, err error) {
	store := m.config.Dir.Routes()
	if written == nil {
		if written, err = store.Load(); err != nil {
			return nil, err
		}
	}
	desired := m.desiredRoutes()
	if err := store.Update(written, desired); err != nil {
		return nil, err
	}
	return desired, nil
}

func (m *Multi) desiredRoutes() *state.Routes {
	routes := &state.Routes{
		Names: map[string]string{}, Hosts: map[string]string{}, Ports: map[string]string{}, Peers: state.Peers{},
	}
	for _, host := range m.hosts.List() {
		switch {
		case host.Name == m.Name():
		case host.Status.Phase == v1alpha1.HostReady:
			routes.Peers[host.Name] = host.Status.PeerAddress
		case host.Status.Phase == v1alpha1.HostLost:
			routes.Lost = append(routes.Lost, host.Name)
		}
	}
	slices.Sort(routes.Lost)

	for _, claim := range m.listClaims() {
		switch placement := m.Placements.Get(claim.Holder); {
		case placement == nil || placement.Spec.ID == "":
		case claim.Name != "":
			routes.Names[claim.Name] = placement.Spec.ID
		default:
			routes.Ports[strconv.Itoa(int(claim.Port))] = placement.Spec.ID
		}
	}

	m.Placements.mu.Lock()
	defer m.Placements.mu.Unlock()
	for key, all := range m.Placements.byKey {
		if newest := all[0].Spec; newest.ID != "" {
			routes.Names[string(state.ObjectName(key.LogicalCluster.String(), key.Name))] = newest.ID
			routes.Hosts[newest.ID] = newest.Host
		}
	}
	return routes
}
