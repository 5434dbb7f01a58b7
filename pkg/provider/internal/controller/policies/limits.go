package policies

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
)

// Limits are the limits of one workspace, from the Policies that cover it and from the Defaults.
type Limits struct {
	// Unverified is why the last verification of the workspace's path failed. It is nil until the first one has ended.
	Unverified error

	// path is the workspace's path. Until it is verified, it is only the workspace's claim, so its Policies can lower a
	// default, but not raise one.
	path     string
	verified bool
	// sources are the Policies that cover the workspace, in the order of their names.
	sources  []source
	defaults Defaults
}

// Limits returns a workspace's Limits without waiting for kcp. If the workspace's path has to be verified, that starts
// in the background, and the workspace is requeued when that has ended.
func (c *Controller) Limits(workspace logicalcluster.Name) Limits {
	policies := c.policies.List()
	var unverified error
	if len(policies) > 0 {
		_, unverified = c.paths.startVerification(workspace, false)
	}
	limits := c.limitsUnder(policies, workspace)
	limits.Unverified = unverified
	return limits
}

// limitsUnder returns a workspace's Limits, given all Policies.
func (c *Controller) limitsUnder(policies []*v1alpha1.Policy, workspace logicalcluster.Name) Limits {
	if len(policies) == 0 {
		return Limits{defaults: c.defaults}
	}
	path, verified := c.paths.get(workspace)
	return Limits{path: path, verified: verified, sources: sourcesCovering(policies, path), defaults: c.defaults}
}

func sourcesCovering(policies []*v1alpha1.Policy, path string) (sources []source) {
	for _, p := range policies {
		below, isDescendant := strings.CutPrefix(path, p.Spec.Workspace+":")
		switch child, _, _ := strings.Cut(below, ":"); {
		case isTotal(p) && (isDescendant || path == p.Spec.Workspace):
			sources = append(sources, source{p, p.Spec.Workspace})
		case isDescendant:
			sources = append(sources, source{p, p.Spec.Workspace + ":" + child})
		}
	}
	slices.SortFunc(sources, func(a, b source) int { return cmp.Compare(a.policy.Name, b.policy.Name) })
	return sources
}

// HasPolicies reports whether a Policy covers the workspace, or might because the workspace's path could not be
// verified.
func (l Limits) HasPolicies() bool { return len(l.sources) > 0 || l.Unverified != nil }

// String lists the names of the Policies.
func (l Limits) String() string {
	var names []string
	for _, s := range l.sources {
		names = append(names, s.policy.Name)
	}
	return strings.Join(names, ", ")
}

// sourcesThatSet returns the Policies that set a limit. A child's own Policy replaces the limit that a Policy with the
// scope EachChild gives that child, so that an operator can make an exception for one team.
func (l Limits) sourcesThatSet(isSet func(*v1alpha1.PolicySpec) bool) (found []source) {
	for _, s := range l.sources {
		isException := func(other source) bool {
			return other.isTotal() && other.tree == s.tree && isSet(&other.policy.Spec)
		}
		if isSet(&s.policy.Spec) && (s.isTotal() || !l.verified || !slices.ContainsFunc(l.sources, isException)) {
			found = append(found, s)
		}
	}
	return found
}

// fromPolicies returns a Limit for each Policy that sets a limit.
func (l Limits) fromPolicies(name v1alpha1.LimitName) (limits []Limit) {
	for _, s := range l.sourcesThatSet(func(spec *v1alpha1.PolicySpec) bool { return numberIn(spec, name) != nil }) {
		limits = append(limits, Limit{Name: name, Max: *numberIn(&s.policy.Spec, name), source: s})
	}
	return limits
}

// forResource returns every limit on a Resource. A Policy replaces the default only if it names this workspace, or has
// the scope EachChild. A total for a larger tree says how much all may use together, and not that one may use it all.
func (l Limits) forResource(r Resource) []Limit {
	limits := l.fromPolicies(r.limitName())
	isReplaced := l.verified && slices.ContainsFunc(l.sources, func(s source) bool {
		return numberIn(&s.policy.Spec, r.limitName()) != nil && (!s.isTotal() || s.tree == l.path)
	})
	if byDefault, ok := l.defaults[r.limitName()]; ok && !isReplaced {
		limits = append(limits, Limit{Name: r.limitName(), Max: byDefault})
	}
	return limits
}

// lowest returns a limit that applies to each object by itself: the lowest that a Policy sets, or else byDefault.
func (l Limits) lowest(name v1alpha1.LimitName, byDefault int64) Limit {
	limits := l.fromPolicies(name)
	if len(limits) == 0 || !l.verified {
		limits = append(limits, Limit{Name: name, Max: byDefault})
	}
	return slices.MinFunc(limits, func(a, b Limit) int { return cmp.Compare(a.Max, b.Max) })
}

// Vault returns the limits on the size of the workspace's Vault, and on its number of secrets.
func (l Limits) Vault() (sizeMB, secrets Limit) {
	return l.lowest(v1alpha1.LimitVaultMB, l.defaults[v1alpha1.LimitVaultMB]),
		l.lowest(v1alpha1.LimitVaultSecrets, l.defaults[v1alpha1.LimitVaultSecrets])
}

// Cluster returns the limits on each cluster's memory and datastore. Whatever the Policies say, the memory is enough
// for a full datastore, because a cluster that cannot start cannot be emptied either.
func (l Limits) Cluster() (memoryMB, datastoreMB Limit) {
	memoryMB = l.lowest(v1alpha1.LimitMemoryMB, l.defaults[v1alpha1.LimitMemoryMB])
	fits := int64(k3s.DatastoreMBFor(int(memoryMB.Max)))
	datastoreMB = l.lowest(v1alpha1.LimitDatastoreMB, fits)

	switch exceedsMemory := datastoreMB.Max > fits; {
	case memoryMB.IsDefault() && exceedsMemory:
		memoryMB.Max, memoryMB.source = int64(k3s.MemoryMBFor(int(datastoreMB.Max))), datastoreMB.source
	case !memoryMB.IsDefault() && (exceedsMemory || datastoreMB.IsDefault()):
		datastoreMB.Max, datastoreMB.source, datastoreMB.controllingField = fits, memoryMB.source, memoryMB.Name
	}
	return memoryMB, datastoreMB
}

// Awake returns what limits the workspace's awake clusters. The provider enforces the Policies' limits, if byPolicy is
// true. The keepers enforce the default, which is a share of each host, if perHost is set.
func (l Limits) Awake() (byPolicy bool, perHost state.Limit) {
	for _, limit := range l.forResource(Awake) {
		if limit.IsDefault() {
			perHost = limit.Record()
		} else {
			byPolicy = true
		}
	}
	return byPolicy, perHost
}

// TTL returns the longest spec.ttl, and its description for tenants. Both are zero if no Policy sets one.
func (l Limits) TTL() (time.Duration, string) {
	return l.shortest(v1alpha1.LimitTTL, "a ttl of at most %s")
}

// CredentialLifetime is like TTL, for the longest that a credential may last.
func (l Limits) CredentialLifetime() (time.Duration, string) {
	return l.shortest(v1alpha1.LimitCredentialLifetime, "credentials that last at most %s")
}

func (l Limits) shortest(name v1alpha1.LimitName, format string) (shortest time.Duration, description string) {
	for _, s := range l.restrictions(name) {
		if limit := durationIn(&s.policy.Spec, name); shortest == 0 || limit < shortest {
			shortest, description = limit, s.describe(name, fmt.Sprintf(format, limit))
		}
	}
	return shortest, description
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
	return l.checkListed(v1alpha1.LimitChannels, "channels", matches)
}

// CheckNodeClass returns a refusal if a Policy lists node classes, and class is not among them.
func (l Limits) CheckNodeClass(class string) error {
	return l.checkListed(v1alpha1.LimitNodeClasses, "node classes", func(listed string) bool { return listed == class })
}

func (l Limits) checkListed(name v1alpha1.LimitName, noun string, matches func(string) bool) error {
	for _, s := range l.restrictions(name) {
		if listed := listIn(&s.policy.Spec, name); !slices.ContainsFunc(listed, matches) {
			return Refusal("%s", s.describe(name, "only the "+noun+" "+strings.Join(listed, ", ")))
		}
	}
	return nil
}

// restrictions returns the Policies that set a limit that is a duration or a list.
func (l Limits) restrictions(name v1alpha1.LimitName) []source {
	return l.sourcesThatSet(func(spec *v1alpha1.PolicySpec) bool {
		return durationIn(spec, name) != 0 || len(listIn(spec, name)) > 0
	})
}
