package stack

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// Status is the output of "slipway status -o json".
type Status struct {
	Supervisor       int
	Processes        []Process
	Clusters, Spares []ClusterStatus
	OrphanedVaults   []struct{ LogicalCluster, Workspace string }
	Kept             []struct{ ID, Kind, Name string }
	Metrics          string
}

// ClusterStatus is one entry of Status.Clusters or Status.Spares.
type ClusterStatus struct {
	ID, Workspace, Name, State, Power string
	Frozen, PagedOut                  bool
	MemoryBytes                       int64
}

// Process is one entry of Status.Processes.
type Process struct {
	Role    string
	PID     int
	Cluster string
}

// Status runs "slipway status".
func (in *Instance) Status(t *testing.T) Status {
	t.Helper()
	status, err := in.tryStatus()
	require.NoError(t, err)
	return status
}

func (in *Instance) tryStatus() (Status, error) {
	var status Status
	if !in.hasState() {
		return status, nil
	}
	result := in.Slipway("status", "-o", "json").Try(context.Background())
	if err := result.Err(); err != nil {
		return status, err
	}
	err := json.Unmarshal([]byte(result.Stdout), &status)
	return status, err
}

// PID returns the first of PIDs, or 0 if there is none.
func (s Status) PID(role, clusterID string) int { return append(s.PIDs(role, clusterID), 0)[0] }

// PIDs returns the processes of a role. clusterID is empty for a role that belongs to the host.
func (s Status) PIDs(role, clusterID string) (pids []int) {
	for _, p := range s.Processes {
		if p.Role == role && p.Cluster == clusterID {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// Cluster returns the zero value if the host does not have the cluster.
func (s Status) Cluster(id string) ClusterStatus {
	for _, c := range s.Clusters {
		if c.ID == id {
			return c
		}
	}
	return ClusterStatus{}
}

// State returns a cluster's state, or "" if the host does not have the cluster.
func (s Status) State(id string) string { return s.Cluster(id).State }

// PID returns a process that must be running.
func (in *Instance) PID(t *testing.T, role, clusterID string) int {
	t.Helper()
	pid := in.Status(t).PID(role, clusterID)
	require.NotZero(t, pid, "no %s is running %s", role, clusterID)
	return pid
}

// WaitForPIDs waits until a role has exactly count processes, and returns them.
func (in *Instance) WaitForPIDs(t *testing.T, role, clusterID string, count int) (pids []int) {
	t.Helper()
	Eventually(t, fmt.Sprint(count, " processes with the role ", role), func() error {
		pids = in.Status(t).PIDs(role, clusterID)
		return Expect(len(pids) == count, "there are %v", pids)
	})
	return pids
}

// WaitForSpares waits until the host has exactly these numbers of spares, and returns the spares by their ids.
func (in *Instance) WaitForSpares(t *testing.T, frozen, inDeepSleep int) (spares map[string]ClusterStatus) {
	t.Helper()
	Eventually(t, "the spares", func() error {
		status := in.Status(t)
		spares = map[string]ClusterStatus{}
		var haveFrozen, haveDeep int
		for _, spare := range status.Spares {
			spares[spare.ID] = spare
			if spare.Frozen {
				haveFrozen++
			} else if spare.State == "Asleep" && status.PID("keeper", spare.ID) == 0 {
				haveDeep++
			}
		}
		settled := len(spares) == frozen+inDeepSleep && haveFrozen == frozen && haveDeep == inDeepSleep
		return Expect(settled, "they are %v", spares)
	})
	return spares
}

// WaitForPreparedSpare waits until a workspace has a spare, and all of the host's spares are frozen. It returns the ids
// of that workspace's spares.
func (in *Instance) WaitForPreparedSpare(t *testing.T, w Workspace) (ids []string) {
	t.Helper()
	Eventually(t, "a prepared spare", func() error {
		ids = nil
		for _, spare := range in.Status(t).Spares {
			if !spare.Frozen {
				return fmt.Errorf("%s is %s", spare.ID, spare.State)
			}
			if spare.Workspace == w.Path {
				ids = append(ids, spare.ID)
			}
		}
		return Expect(len(ids) > 0, "there is none")
	})
	return ids
}
