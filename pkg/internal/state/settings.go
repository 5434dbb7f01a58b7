package state

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Settings are what a slot is started with.
type Settings struct {
	Release     Release            `json:"release"`
	APIServer   v1alpha1.APIServer `json:"apiServer,omitzero"`
	Controllers Controllers        `json:"controllers,omitzero"`
	RestartedAt string             `json:"restartedAt,omitempty"`
}

// Controllers are the settings of all in a slot but its apiserver.
type Controllers struct {
	Manager   v1alpha1.ControllerManager `json:"manager,omitzero"`
	Scheduler v1alpha1.Scheduler         `json:"scheduler,omitzero"`
	// ForNodes is true for a cluster with a node route.
	ForNodes  bool `json:"forNodes,omitempty"`
	ServiceLB bool `json:"serviceLB,omitempty"`
}

// Revision identifies them. A slot of another revision is out of date, so a setting that a release adds
// has to leave the revision as it is until it is used.
func (s Settings) Revision() string {
	settings, _ := json.Marshal(s.APIServer) //nolint:errchkjson // it holds only strings, booleans and numbers
	if s.Controllers != (Controllers{}) {
		controllers, _ := json.Marshal(s.Controllers) //nolint:errchkjson // likewise
		settings = append(controllers, settings...)
	}
	return fmt.Sprintf("%s/%.8x", s.Release.Version, sha256.Sum256(append(settings, s.RestartedAt...)))
}

// Settings returns the cluster's.
func (c *Cluster) Settings() Settings {
	return Settings{c.Release, c.APIServer, c.Controllers, c.RestartedAt}
}

// WithSettings returns a copy of the cluster with other settings.
func (c Cluster) WithSettings(s Settings) *Cluster {
	c.Release, c.APIServer, c.Controllers, c.RestartedAt = s.Release, s.APIServer, s.Controllers, s.RestartedAt
	return &c
}

// Revision is that of the cluster's settings.
func (c *Cluster) Revision() string { return c.Settings().Revision() }
