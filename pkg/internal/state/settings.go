package state

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"k8s.io/utils/ptr"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Settings are the part of a cluster's record that takes effect through a roll. A change to any field here changes the
// Revision, and the keeper then replaces the running slot. The exception is Release, of which only the Version counts.
type Settings struct {
	Release     Release            `json:"release"`
	APIServer   v1alpha1.APIServer `json:"apiServer,omitzero"`
	Controllers Controllers        `json:"controllers,omitzero"`
	RestartedAt string             `json:"restartedAt,omitempty"`
}

// Controllers are the settings of everything in a slot but the apiserver.
type Controllers struct {
	Manager   v1alpha1.ControllerManager `json:"manager,omitzero"`
	Scheduler v1alpha1.Scheduler         `json:"scheduler,omitzero"`
	// ForNodes is true for a cluster with a node route.
	ForNodes  bool `json:"forNodes,omitempty"`
	ServiceLB bool `json:"serviceLB,omitempty"`
}

// Revision identifies the settings. A slot with another revision is out of date. So a new field of Settings itself has
// to be hashed here. An unset field must not change the result, or an upgrade of Slipway would roll every cluster.
func (s Settings) Revision() string {
	settings, _ := json.Marshal(s.APIServer) //nolint:errchkjson // it holds only strings, booleans and numbers
	if s.Controllers != (Controllers{}) {
		controllers, _ := json.Marshal(s.Controllers) //nolint:errchkjson // it is as plain as APIServer
		settings = append(controllers, settings...)
	}
	return fmt.Sprintf("%s/%.8x", s.Release.Version, sha256.Sum256(append(settings, s.RestartedAt...)))
}

// Settings returns the cluster's Settings.
func (c *Cluster) Settings() Settings {
	return Settings{c.Release, c.APIServer, c.Controllers, c.RestartedAt}
}

// PublishesIssuer reports whether anyone may fetch the service account issuer's discovery document and keys.
func (s Settings) PublishesIssuer() bool { return ptr.Deref(s.APIServer.PublishIssuer, false) }

// Issuer returns the issuer of a cluster's new service account tokens.
func (s Settings) Issuer(id ID, frontURL string) string {
	switch {
	case s.APIServer.ServiceAccountIssuer != "":
		return s.APIServer.ServiceAccountIssuer
	case s.PublishesIssuer():
		return frontURL + v1alpha1.EndpointPath(string(id))
	}
	return DefaultIssuer(id)
}

// DefaultIssuer returns the issuer whose tokens a cluster always accepts. If all clusters had the same issuer, a cloud
// that trusts one cluster's tokens could not tell them from another cluster's.
func DefaultIssuer(id ID) string { return "https://" + string(id) + "." + DefaultDomain }

// WithSettings returns a copy of the cluster with other settings.
func (c Cluster) WithSettings(s Settings) *Cluster {
	c.Release = s.Release
	c.APIServer = s.APIServer
	c.Controllers = s.Controllers
	c.RestartedAt = s.RestartedAt
	return &c
}

// Revision returns the revision of the cluster's Settings.
func (c *Cluster) Revision() string { return c.Settings().Revision() }
