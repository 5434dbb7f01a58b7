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
)

// Limits are the Policies that cover a workspace. Its methods' texts are for tenants, and are "" if no limit applies.
type Limits struct {
	policies []*v1alpha1.Policy
	// Doubt says why the workspace's path has not been proved. These are then the limits of the path that it claims.
	Doubt string
}

func covers(p *v1alpha1.Policy, path string) bool {
	return path == p.Spec.Workspace || strings.HasPrefix(path, p.Spec.Workspace+":")
}

func covering(all []*v1alpha1.Policy, path string) []*v1alpha1.Policy {
	all = slices.DeleteFunc(slices.Clone(all), func(p *v1alpha1.Policy) bool { return !covers(p, path) })
	slices.SortFunc(all, func(a, b *v1alpha1.Policy) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Limits returns a workspace's Limits without waiting for kcp. The workspace is touched when their Doubt changes.
func (c *Controller) Limits(in logicalcluster.Name) Limits {
	all := c.all()
	if len(all) == 0 {
		return Limits{}
	}
	doubt := c.paths.proveSoon(in)
	return Limits{covering(all, c.paths.of(in)), doubt}
}

// Any reports whether a Policy covers the workspace, or may.
func (l Limits) Any() bool { return len(l.policies) > 0 || l.Doubt != "" }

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

// RefuseCredential says why a Credential or a JoinToken may not last so long.
func (l Limits) RefuseCredential(ttl time.Duration) string {
	if most, limit := l.CredentialLifetime(); limit != "" && ttl > most {
		return fmt.Sprintf("its ttl is %s, and %s: create one with a shorter ttl", ttl, limit)
	}
	return ""
}

// DatastoreMB returns the largest size that a cluster's datastore may have.
func (l Limits) DatastoreMB() (int32, string) {
	return least(l, "maxDatastoreMB", "at most %d MB of objects in a cluster", func(s v1alpha1.PolicySpec) int32 { return s.MaxDatastoreMB })
}

// Bounds reports whether a Resource has a limit.
func (l Limits) Bounds(r Resource) bool {
	return slices.ContainsFunc(l.policies, func(p *v1alpha1.Policy) bool { return kinds[r].limit(p.Spec) != nil })
}

func (l Limits) refuseUnlisted(field, noun string, listed func(v1alpha1.PolicySpec) []string, willDo func(string) bool) string {
	for _, p := range l.policies {
		if names := listed(p.Spec); len(names) > 0 && !slices.ContainsFunc(names, willDo) {
			return allows(p, field, fmt.Sprintf("only the %s %s", noun, strings.Join(names, ", ")))
		}
	}
	return ""
}

// RefuseChannel names a Policy of whose channels none will do.
func (l Limits) RefuseChannel(willDo func(channel string) bool) string {
	return l.refuseUnlisted("channels", "channels", func(s v1alpha1.PolicySpec) []string { return s.Channels }, willDo)
}

// RefuseNodeClass names a Policy that does not allow a class.
func (l Limits) RefuseNodeClass(class string) string {
	return l.refuseUnlisted("nodeClasses", "node classes", func(s v1alpha1.PolicySpec) []string { return s.NodeClasses }, func(name string) bool { return name == class })
}
