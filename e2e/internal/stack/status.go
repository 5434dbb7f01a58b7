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
	Supervisor int
	Processes  []Process
	Clusters   []struct {
		ID, Workspace, Name, State, Power string
		MemoryBytes                       int64
	}
	Spares         []struct{ ID, State string }
	OrphanedVaults []struct{ LogicalCluster, Workspace string }
	Kept           []struct{ ID, Kind, Name string }
	Metrics        string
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

// State returns a cluster's state, or "" if the host does not have the cluster.
func (s Status) State(id string) string {
	for _, c := range s.Clusters {
		if c.ID == id {
			return c.State
		}
	}
	return ""
}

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

// WaitForSpares waits until the host has exactly these numbers of spares, and returns each spare's state by its id.
func (in *Instance) WaitForSpares(t *testing.T, awake, asleep int) (states map[string]string) {
	t.Helper()
	Eventually(t, "the spares", func() error {
		status, count := in.Status(t), map[string]int{}
		states = map[string]string{}
		for _, spare := range status.Spares {
			states[spare.ID] = spare.State
			if spare.State != "Asleep" || status.PID("keeper", spare.ID) == 0 {
				count[spare.State]++
			}
		}
		settled := len(states) == awake+asleep && count["Ready"] == awake && count["Asleep"] == asleep
		return Expect(settled, "they are %v", states)
	})
	return states
}
