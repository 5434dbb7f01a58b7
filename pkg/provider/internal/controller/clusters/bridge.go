package clusters

import (
	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// ESO is the host's External Secrets, or why it has none. While it is zero, nothing is known.
type ESO struct {
	state.ESO
	Reason, Message string
}

// SetESO replaces the host's External Secrets.
func (c *Controller) SetESO(next ESO) {
	c.eso.Store(&next)
	c.spares.changed()
	c.WorkspaceChanged("")
}

func (p *pass) desiredSecrets(record *state.Cluster) state.Secrets {
	spec := record.Access.Secrets
	if !spec.IsEnabled() {
		return state.Secrets{}
	}
	secrets := state.Secrets{Enabled: true, Write: spec.Access == v1alpha1.SecretsReadWrite, Paths: spec.Paths, ESO: record.Secrets.ESO}
	if host := p.eso.Load(); host.Binary != "" {
		secrets.ESO = host.ESO
	}
	secrets.Grant, _ = p.config.Vaults.Grant(record)
	return secrets
}

// secretsReady returns the verdict of that condition. What only the operator can mend comes first.
func (p *pass) secretsReady(keeper keeperlink.Status) verdict {
	bridge, problem := verdict{keeper.Secrets.Reason, keeper.Secrets.Message}, p.config.Vaults.Check(p.record)
	switch host := p.eso.Load(); {
	case !p.record.Secrets.Enabled:
		return secretsOff(keeper.State, bridge)
	case problem != nil:
		return verdict(*problem)
	case p.record.Secrets.ESO.Binary == "":
		return verdict{host.Reason, host.Message}
	case keeper.State == keeperlink.Asleep || keeper.State == keeperlink.Waking:
		return verdict{v1alpha1.ReasonIdle, "the vault answers, and External Secrets runs only while the cluster is awake"}
	case keeper.State != keeperlink.Ready:
		return verdict{v1alpha1.ReasonWaitingForCluster, "the cluster is not Ready"}
	case bridge.Reason == "":
		return verdict{v1alpha1.ReasonRestartNeeded, "the cluster has run since before Slipway had secrets: kubectl slipway roll restarts it"}
	case bridge.Reason == v1alpha1.ReasonDisabled:
		return verdict{v1alpha1.ReasonStarting, "switching the bridge on"}
	default:
		return bridge
	}
}

func secretsOff(keeper keeperlink.State, bridge verdict) verdict {
	switch {
	case keeper != keeperlink.Ready, bridge.Reason == "", bridge.Reason == v1alpha1.ReasonDisabled:
		return verdict{v1alpha1.ReasonDisabled, "secrets.enabled is false, in the spec or in what a clone has inherited"}
	case bridge.Reason == v1alpha1.ReasonBridgeFailed:
		return bridge
	default:
		return verdict{v1alpha1.ReasonStarting, "switching the bridge off"}
	}
}
