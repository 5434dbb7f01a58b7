package policies

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// Limits are the Policies that cover a workspace. A method that returns a limit also returns its description for
// tenants. Both are zero if no Policy sets that limit.
type Limits struct {
	policies []*v1alpha1.Policy
	// Unverified is why the last verification of the workspace's path failed. It is nil until the first one has ended.
	// While the path is not verified, the limits are those of the path that the workspace claims.
	Unverified error
}

// Limits returns a workspace's Limits without waiting for kcp. If the workspace's path has to be verified, that starts
// in the background, and the workspace is requeued when Unverified changes.
func (c *Controller) Limits(workspace logicalcluster.Name) Limits {
	if len(c.policies.List()) == 0 {
		return Limits{}
	}
	_, unverified := c.paths.startVerification(workspace, false)
	return Limits{c.policiesFor(workspace), unverified}
}

// HasPolicies reports whether a Policy covers the workspace, or might because the workspace's path could not be
// verified.
func (l Limits) HasPolicies() bool { return len(l.policies) > 0 || l.Unverified != nil }

// String lists the names of the Policies.
func (l Limits) String() string {
	var names []string
	for _, p := range l.policies {
		names = append(names, p.Name)
	}
	return strings.Join(names, ", ")
}

// TTL returns the longest spec.ttl.
func (l Limits) TTL() (time.Duration, string) {
	return strictest(l, "maxTTL", "a ttl of at most %s",
		func(s v1alpha1.PolicySpec) time.Duration { return durationOrZero(s.MaxTTL) })
}

// CredentialLifetime returns the longest that a credential may last.
func (l Limits) CredentialLifetime() (time.Duration, string) {
	return strictest(l, "maxCredentialLifetime", "credentials that last at most %s",
		func(s v1alpha1.PolicySpec) time.Duration { return durationOrZero(s.MaxCredentialLifetime) })
}

// DatastoreMB returns the largest size that a cluster's datastore may have.
func (l Limits) DatastoreMB() (int32, string) {
	return strictest(l, "maxDatastoreMB", "at most %d MB of objects in a cluster",
		func(s v1alpha1.PolicySpec) int32 { return s.MaxDatastoreMB })
}

// HasLimit reports whether a Resource has a limit.
func (l Limits) HasLimit(r Resource) bool {
	return slices.ContainsFunc(l.policies, func(p *v1alpha1.Policy) bool { return r.limitIn(p) != nil })
}

// CheckCredential returns a refusal if a Credential or a JoinToken may not last so long.
func (l Limits) CheckCredential(ttl time.Duration) error {
	if limit, description := l.CredentialLifetime(); limit != 0 && ttl > limit {
		return Refusal("its ttl is %s, and %s: create one with a shorter ttl", ttl, description)
	}
	return nil
}

// CheckChannel returns a refusal if a Policy lists channels, and none of them matches.
func (l Limits) CheckChannel(matches func(channel string) bool) error {
	for _, p := range l.policies {
		if names := p.Spec.Channels; len(names) > 0 && !slices.ContainsFunc(names, matches) {
			return limitExceeded(p, "channels", "only the channels "+strings.Join(names, ", "))
		}
	}
	return nil
}

// CheckNodeClass returns a refusal if a Policy lists node classes, and class is not among them.
func (l Limits) CheckNodeClass(class string) error {
	for _, p := range l.policies {
		if names := p.Spec.NodeClasses; len(names) > 0 && !slices.Contains(names, class) {
			return limitExceeded(p, "nodeClasses", "only the node classes "+strings.Join(names, ", "))
		}
	}
	return nil
}

// strictest returns the lowest of the Policies' limits that are not zero.
func strictest[T ~int32 | ~int64](
	l Limits, field, format string, limitIn func(v1alpha1.PolicySpec) T,
) (lowest T, description string) {
	for _, p := range l.policies {
		if limit := limitIn(p.Spec); limit != 0 && (lowest == 0 || limit < lowest) {
			lowest, description = limit, limitExceeded(p, field, fmt.Sprintf(format, limit)).Error()
		}
	}
	return lowest, description
}

func durationOrZero(d *metav1.Duration) time.Duration { return cmp.Or(d, &metav1.Duration{}).Duration }

// limitExceeded returns the refusal that names a Policy's limit, and who sets it.
func limitExceeded(p *v1alpha1.Policy, field, allowed string) error {
	return Refusal("the Policy %s allows %s %s (%s, set by %s)",
		p.Name, p.Spec.Workspace, allowed, field, cmp.Or(p.Spec.SetBy, "the operator"))
}

// Refusal returns an error with the reason PolicyLimit. Whatever is refused is requeued when the Policies change.
func Refusal(format string, args ...any) error {
	return reconcile.Stalled(v1alpha1.ReasonPolicyLimit, format, args...)
}

// IsRefusal reports whether an error has the reason PolicyLimit.
func IsRefusal(err error) bool { return reconcile.StateOf(err).Reason == v1alpha1.ReasonPolicyLimit }
