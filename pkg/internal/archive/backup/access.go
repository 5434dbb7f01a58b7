package backup

import (
	"time"

	"slipway.dev/slipway/pkg/internal/state"
)

// suspendOrRevokeCredentials keeps credentials that were revoked after the backup from working again. A kcp outside the
// backup knows what was revoked, so each credential is suspended until the provider has asked kcp. If kcp is in the
// backup, that knowledge is lost, so all credentials are revoked.
func suspendOrRevokeCredentials(dir state.Dir, summary *Summary) error {
	ids, err := dir.IDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := suspendOrRevokeInCluster(dir.Cluster(id), summary.KCP); err != nil {
			return err
		}
	}
	if !summary.KCP {
		return nil
	}
	cutoff := state.AccessCutoff{Time: time.Now().UTC()}
	if cutoff.Time.Before(summary.Taken) { // This machine's clock is behind that of the backup's host.
		cutoff.Time = summary.Taken
	}
	return state.Write(dir.AccessCutoffFile(), &cutoff)
}

func suspendOrRevokeInCluster(dir state.ClusterDir, revoke bool) error {
	cluster, err := dir.Load()
	if err != nil {
		return err
	}
	if !revoke && len(cluster.CredentialCertificates) > 0 {
		// The file already exists if the backup was taken after an earlier restore, before the provider reached kcp.
		unconfirmed, err := state.ReadOrZero[state.UnconfirmedCredentials](dir.UnconfirmedCredentialsFile())
		if err != nil {
			return err
		}
		unconfirmed = append(unconfirmed, cluster.CredentialCertificates...)
		if err := state.Write(dir.UnconfirmedCredentialsFile(), &unconfirmed); err != nil {
			return err
		}
	}
	cluster.CredentialCertificates = nil
	cluster.Nodes.Tokens = nil
	return dir.Save(cluster)
}
