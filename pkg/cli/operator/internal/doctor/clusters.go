package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"slipway.dev/slipway/pkg/cli/operator/internal/inventory"
	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// checkHostStatus reports the problems in what "slipway status" shows. It also reads each sleeping cluster's datastore.
func (d *Doctor) checkHostStatus(ctx context.Context) {
	host, err := inventory.Read(ctx, d.Dir, inventory.FullCheck)
	if err != nil {
		d.report("clusters", "", err)
		return
	}
	d.checkProcesses(ctx, host)
	for _, orphan := range host.OrphanedVaults {
		d.printf(warn, "vault", "%s", orphan.Advice())
	}
	for _, cluster := range host.Clusters {
		d.checkCluster(cluster)
	}
	d.checkInotify(len(host.Clusters))
}

// checkProcesses checks that the host's own processes run and answer. A host on which nothing runs passes.
func (d *Doctor) checkProcesses(ctx context.Context, host *inventory.Host) {
	if host.IsStopped() {
		return
	}
	for _, role := range []state.Role{state.RoleKCP, state.RoleProvider, state.RoleFront} {
		subject := string(role) + " process"
		switch i := slices.IndexFunc(host.Processes, func(p inventory.Process) bool { return p.Role == role }); {
		case i >= 0 && role == state.RoleKCP:
			d.printf(ok, subject, "it runs; the provider's check says whether it answers")
		case i >= 0:
			d.report(subject, "it runs, and answers", d.probe(ctx, host.Processes[i]))
		case host.Supervisor != 0:
			d.printf(fail, subject, "it does not run, though slipway up keeps starting it: see %s",
				d.Dir.Path("logs", string(role)+".log"))
		case role != state.RoleKCP:
			d.printf(fail, subject, "it does not run: start slipway %s", role)
		}
	}
}

// probe sends a health check to a running provider or front, and returns an error if it fails.
func (d *Doctor) probe(ctx context.Context, p inventory.Process) (err error) {
	if p.Role == state.RoleProvider {
		err = hoststatus.CheckProvider(ctx, d.Dir)
	} else {
		_, err = hoststatus.FrontMetrics(ctx, d.Dir, "text/plain")
	}
	if errors.Is(err, hoststatus.ErrNoAnswer) {
		return fmt.Errorf("%w: unless the host is overloaded, run kill -9 %d, "+
			"after which slipway up or systemd starts another", err, p.PID)
	}
	return err
}

// checkCluster reports a cluster's problem. It prints nothing for a healthy cluster.
func (d *Doctor) checkCluster(c inventory.Cluster) {
	subject := "cluster " + string(c.ID)
	if c.Name != "" {
		subject += fmt.Sprintf(" (%s in %s)", c.Name, c.Workspace)
	}
	dir := d.Dir.Cluster(c.ID)
	switch c.State {
	case keeperlink.State(state.Orphaned):
		d.printf(warn, subject, "%s", c.Message)
	case hoststatus.Unreadable, hoststatus.Fenced:
		d.report(subject, "", errors.New(c.Message))
	case keeperlink.DataMissing:
		where := "in " + string(dir)
		if c.Database != "" {
			where = "as the database " + c.Database
		}
		d.report(subject, "", fmt.Errorf("%s: put the data back %s, or have its tenant run kubectl slipway restore",
			c.Message, where))
	case hoststatus.NotAnswering, keeperlink.Failed, keeperlink.DatastoreUnavailable:
		d.report(subject, "", fmt.Errorf("%s %s: see %s", c.State, c.Message, dir.LogFile("keeper")))
	}
}
