package state

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Template is a ClusterTemplate with a Cluster's parameters filled in. It is a copy, so a cluster does not depend on
// the ClusterTemplate afterwards. It is never changed in place.
type Template struct {
	// Request is the spec.template that this was rendered from.
	Request v1alpha1.TemplateReference `json:"request"`
	// Spec is a JSON merge patch with the fields of the Cluster's spec that the template fixes.
	Spec     string        `json:"spec,omitempty"`
	Releases []HelmRelease `json:"releases,omitempty"`
}

// HasContent reports whether there is anything to install. It is false for nil.
func (t *Template) HasContent() bool { return t != nil && len(t.Releases) > 0 }

// ContentDigest identifies what is to be installed. It is empty if there is nothing.
func (t *Template) ContentDigest() string {
	if !t.HasContent() {
		return ""
	}
	return digestOfJSON(t.Releases)
}

// HelmRelease is one step of a template's content. It has one of Chart, Manifests and ManifestsURL.
type HelmRelease struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Chart     *Chart `json:"chart,omitempty"`
	// Manifests is a stream of YAML documents.
	Manifests    string `json:"manifests,omitempty"`
	ManifestsURL string `json:"manifestsURL,omitempty"`
}

// Digest changes whenever the release has to be upgraded. So an unset field must not change the result.
func (r HelmRelease) Digest() string { return digestOfJSON(r) }

// Chart is a Helm chart, and how to install it.
type Chart struct {
	Repository string `json:"repository"`
	Name       string `json:"name"`
	Version    string `json:"version"`
	// Values is a JSON object, or empty.
	Values    string `json:"values,omitempty"`
	SkipHooks bool   `json:"skipHooks,omitempty"`
}

// ContentStatus says how far a keeper has got with the content of a Template.
type ContentStatus struct {
	// Digest is the ContentDigest that the rest refers to.
	Digest string `json:"digest"`
	// Reason is a reason of the condition TemplateReady.
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// HasFailed reports whether the last attempt to install the content has failed.
func (s ContentStatus) HasFailed() bool {
	return s.Reason == v1alpha1.ReasonInstallFailed || s.Reason == v1alpha1.ReasonHostError
}

func digestOfJSON(value any) string {
	encoded, _ := json.Marshal(value) //nolint:errchkjson // a release holds only strings and booleans
	return fmt.Sprintf("%.16x", sha256.Sum256(encoded))
}
