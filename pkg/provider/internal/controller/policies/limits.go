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

// Limits are the Policies that cover a workspace. Its methods' texts are for tenants, and are "" if no limit applies.
type Limits struct {
	policies []*v1alpha1.Policy
	// Unverified says why the workspace's path has not been verified. The limits are then those of the path that it
	// claims.
	Unverified error
}

func covers(p *v1alpha1.Policy, path string) bool {
	return path == p.Spec.Workspace || strings.HasPrefix(path, p.Spec.Workspace+":")
}

func covering(all []*v1alpha1.Policy, path string) []*v1alpha1.Policy {
	all = slices.DeleteFunc(slices.Clone(all), func(p *v1alpha1.Policy) bool { return !covers(p, path) })
	slices.SortFunc(all, func(a, b *v1alpha1.Policy) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Limits returns a workspace's Limits without waiting for kcp. The workspace is requeued when Unverified changes.
func (c *Controller) Limits(in logicalcluster.Name) Limits {
	all := c.all()
	if len(all) == 0 {
		return Limits{}
	}
	unverified := c.paths.proveSoon(in)
	return Limits{covering(all, c.paths.of(in)), unverified}
}

// Any reports whether a Policy covers the workspace, or may.
func (l Limits) Any() bool { return len(l.policies) > 0 || l.Unverified != nil }

func (l Limits) String() string {
	var names []string
	for _, p := range l.policies {
		names = append(names, p.Name)
	}
	return strings.Join(names, ", ")
}

// allows names a limit, and who sets it.
func allows(p *v1alpha1.Policy, field, what string) string {
	return fmt.Sprintf("the Policy %s allows %s %s (%s, set by %s)", p.Name, p.Spec.Workspace, what, field, cmp.Or(p.Spec.SetBy, "the operator"))
}

// least returns the strictest of the limits that are not zero.
func least[T cmp.Ordered](l Limits, field, format string, of func(v1alpha1.PolicySpec) T) (limit T, text string) {
	for _, p := range l.policies {
		if own, none := of(p.Spec), *new(T); own != none && (limit == none || own < limit) {
			limit, text = own, allows(p, field, fmt.Sprintf(format, own))
		}
	}
	return limit, text
}

func duration(d *metav1.Duration) time.Duration { return cmp.Or(d, &metav1.Duration{}).Duration }

// TTL returns the longest spec.ttl.
func (l Limits) TTL() (time.Duration, string) {
	return least(l, "maxTTL", "a ttl of at most %s", func(s v1alpha1.PolicySpec) time.Duration { return duration(s.MaxTTL) })
}

// CredentialLifetime returns the longest that a credential may last.
func (l Limits) CredentialLifetime() (time.Duration, string) {
	return least(l, "maxCredentialLifetime", "credentials that last at most %s", func(s v1alpha1.PolicySpec) time.Duration { return duration(s.MaxCredentialLifetime) })
}

// CheckCredential returns a refusal if a Credential or a JoinToken may not last so long.
func (l Limits) CheckCredential(ttl time.Duration) error {
	if most, limit := l.CredentialLifetime(); limit != "" && ttl > most {
		return Refusal("its ttl is %s, and %s: create one with a shorter ttl", ttl, limit)
	}
	return nil
}

// DatastoreMB returns the largest size that a cluster's datastore may have.
func (l Limits) DatastoreMB() (int32, string) {
	return least(l, "maxDatastoreMB", "at most %d MB of objects in a cluster", func(s v1alpha1.PolicySpec) int32 { return s.MaxDatastoreMB })
}

// Bounds reports whether a Resource has a limit.
func (l Limits) Bounds(r Resource) bool {
	return slices.ContainsFunc(l.policies, func(p *v1alpha1.Policy) bool { return kinds[r].limit(p.Spec) != nil })
}

// CheckChannel returns a refusal if a Policy lists channels, and none of them matches.
func (l Limits) CheckChannel(matches func(channel string) bool) error {
	for _, p := range l.policies {
		if names := p.Spec.Channels; len(names) > 0 && !slices.ContainsFunc(names, matches) {
			return Refusal("%s", allows(p, "channels", "only the channels "+strings.Join(names, ", ")))
		}
	}
	return nil
}

// CheckNodeClass returns a refusal if a Policy lists node classes, and class is not among them.
func (l Limits) CheckNodeClass(class string) error {
	for _, p := range l.policies {
		if names := p.Spec.NodeClasses; len(names) > 0 && !slices.Contains(names, class) {
			return Refusal("%s", allows(p, "nodeClasses", "only the node classes "+strings.Join(names, ", ")))
		}
	}
	return nil
}

// Refusal returns an error with the reason PolicyLimit. Whatever is refused is requeued when the Policies change.
func Refusal(format string, args ...any) error {
	return reconcile.Stalled(v1alpha1.ReasonPolicyLimit, format, args...)
}

// IsRefusal reports whether an error has the reason PolicyLimit.
func IsRefusal(err error) bool { return reconcile.StateOf(err).Reason == v1alpha1.ReasonPolicyLimit }
