//go:build e2e

package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// TestSizing measures what one cluster costs the parts that all hosts share. The figures have no targets.
func TestSizing(t *testing.T) {
	stack.RequireRoot(t)
	kcp := stack.Start(t)
	hosts := stack.NewHosts(t, kcp, "root:hosts")
	own, other := hosts.Add(t, "own", "--host-labels=has=clusters"), hosts.Add(t, "other")
	w := hosts.Workspace(t)
	figures := databaseFigures(t, hosts, w)

	const count, batch = 500, 50
	processes := [][]int{providerAndFront(t, own.Instance), providerAndFront(t, other.Instance),
		{kcp.Status(t).PID("kcp", "")}}
	before := idleMemory(t, processes...)
	for from := 0; from < count; from += batch {
		createOff(t, w, from, from+batch)
	}
	for i, after := range idleMemory(t, processes...) {
		name := []string{"its own host's provider and front", "another host's", "kcp's"}[i]
		figures = append(figures,
			figure{name: "private memory with no Cluster: " + name, unit: "MB", slipway: before[i]},
			figure{name: "and for each Cluster", unit: "KB", slipway: (after - before[i]) * 1024 / count})
	}
	stored := len(w.Kubectl("get", "--raw", "/clusters/"+w.Path+"/apis/slipway.dev/v1alpha1/clusters").Run(t)) +
		len(w.Kubectl("get", "--raw", "/clusters/"+w.Path+"/api/v1/secrets").Run(t)) +
		len(hosts.Operator(t).Kubectl("get", "--raw",
			"/clusters/root:hosts/apis/slipway.dev/v1alpha1/placements").Run(t))
	report(t, append(figures, figure{name: "a Cluster, its Secret and its Placement, as JSON", unit: "KB",
		slipway: float64(stored) / 1024 / count}))
}

// createOff creates the Clusters with these numbers, switched off, and waits until they are on the host "own".
func createOff(t *testing.T, w stack.Workspace, from, to int) {
	t.Helper()
	var manifests, names []string
	for n := from; n < to; n++ {
		name := fmt.Sprint("c", n)
		manifests = append(manifests,
			stack.ClusterYAML(name, "{power: 'Off', mount: false, hostSelector: {has: clusters}}"))
		names = append(names, "cluster/"+name)
	}
	w.Kubectl("create", "-f", "-").WithStdin(strings.Join(manifests, "---\n")).Run(t)
	w.Wait(t, "condition="+v1alpha1.ConditionKubeconfigReady, names...)
}

func providerAndFront(t *testing.T, host *stack.Instance) []int {
	t.Helper()
	status := host.Status(t)
	return []int{status.PID("provider", ""), status.PID("front", "")}
}

func databaseFigures(t *testing.T, hosts *stack.Hosts, w stack.Workspace) []figure {
	t.Helper()
	database := "slipway_" + w.Create(t, "idle", "--datastore=Postgres").ID()
	query := func(what string) float64 {
		rows := hosts.Postgres.Query(t, "SELECT "+what+" FROM pg_stat_database WHERE datname = $1", database)
		value, err := strconv.ParseFloat(rows[0], 64)
		require.NoError(t, err)
		return value
	}
	<-time.After(settleTime)
	var connections []float64
	commits, start := query("xact_commit"), time.Now()
	for range samples {
		connections = append(connections, query("numbackends"))
		<-time.After(sampleInterval)
	}
	figures := []figure{
		{name: "an idle cluster's connections to PostgreSQL", slipway: median(connections)},
		{name: "its transactions", unit: "/s", slipway: (query("xact_commit") - commits) / time.Since(start).Seconds()},
	}
	w.Plugin("sleep", "--deep", "idle").Run(t)
	figures = append(figures, figure{
		name: "its database, asleep",
		unit: "MB", slipway: query("pg_database_size(datname)") / (1 << 20),
	})
	w.Plugin("delete", "idle").Run(t)
	return figures
}
