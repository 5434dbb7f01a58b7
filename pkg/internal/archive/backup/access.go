package backup

import (
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

// withholdAccess keeps what was revoked after a backup from working again. If kcp is outside the backup, it knows
// what was revoked, so each credential is suspended until the provider has asked it. If kcp is in the backup, nothing
// knows, so all are revoked.
func withholdAccess(dir state.Dir, summary *Summary) error {
	ids, err := dir.IDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := withholdClusterAccess(dir.Cluster(id), summary.KCP); err != nil {
			return err
		}
	}
	if !summary.KCP {
		return nil
	}
	cutoff := state.AccessCutoff{Time: time.Now().UTC()}
	if cutoff.Time.Before(summary.Taken) { // this machine's clock is behind that of the backup's
		cutoff.Time = summary.Taken
	}
	return state.Write(dir.AccessCutoffFile(), &cutoff)
}

func withholdClusterAccess(dir state.ClusterDir, revoke bool) error {
	cluster, err := dir.Load()
	if err != nil {
		return err
	}
	if !revoke && len(cluster.Issued) > 0 {
		// The backup has some already if it was taken before the provider had reached kcp.
		unconfirmed, err := state.ReadOrZero[state.UnconfirmedCredentials](dir.UnconfirmedCredentialsFile())
		if err != nil {
			return err
		}
		unconfirmed = append(unconfirmed, cluster.Issued...)
		if err := state.Write(dir.UnconfirmedCredentialsFile(), &unconfirmed); err != nil {
			return err
		}
	}
	cluster.Issued, cluster.Nodes.Tokens = nil, nil
	return dir.Save(cluster)
}
