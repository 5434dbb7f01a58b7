package policies

import (
	"cmp"
	"fmt"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// limitNouns says what each limit that is a number counts.
var limitNouns = map[v1alpha1.LimitName]string{
	v1alpha1.LimitClusters:      "clusters",
	v1alpha1.LimitAwakeClusters: "awake clusters",
	v1alpha1.LimitNodes:         "nodes",
	v1alpha1.LimitSnapshots:     "snapshots",
	v1alpha1.LimitCredentials:   "credentials",
	v1alpha1.LimitDiskMB:        "MB of disk",
	v1alpha1.LimitVaultMB:       "MB in a Vault",
	v1alpha1.LimitVaultSecrets:  "secrets in a Vault",
	v1alpha1.LimitDatastoreMB:   "MB of objects in a cluster",
	v1alpha1.LimitMemoryMB:      "MB of memory in a cluster",
}

// source is where a limit comes from. The zero value stands for the Defaults.
type source struct {
	policy *v1alpha1.Policy
	// tree is the path of the workspace that shares the Policy's counts with its descendants. It is the Policy's
	// workspace or, with the scope EachChild, a child of that.
	tree string
}

// IsDefault reports whether no Policy sets the limit.
func (s source) IsDefault() bool { return s.policy == nil }

// isTotal reports whether the source is a Policy whose status holds each host's counts.
func (s source) isTotal() bool { return s.policy != nil && isTotal(s.policy) }

func isTotal(p *v1alpha1.Policy) bool { return p.Spec.Scope != v1alpha1.ScopeEachChild }

// describe tells a tenant what the source allows, and who can change that.
func (s source) describe(name v1alpha1.LimitName, allowed string) string {
	if s.IsDefault() {
		return fmt.Sprintf("the default limit allows %s (%s, which the operator can raise with a Policy)",
			allowed, name)
	}
	return fmt.Sprintf("the Policy %s allows %s %s (%s, set by %s)",
		s.policy.Name, s.tree, allowed, name, s.status(name).SetBy)
}

// status returns the source as a WorkspaceQuota shows it.
func (s source) status(name v1alpha1.LimitName) v1alpha1.LimitSource {
	p := cmp.Or(s.policy, &v1alpha1.Policy{})
	return v1alpha1.LimitSource{Name: name, Policy: p.Name, SetBy: cmp.Or(p.Spec.SetBy, "the operator")}
}

// Limit is a limit that is a number, as one Policy or the Defaults set it.
type Limit struct {
	Name v1alpha1.LimitName
	Max  int64

	source
	// controllingField is the field to change for a higher limit. It is empty unless one limit follows another.
	controllingField v1alpha1.LimitName
}

// String tells a tenant the limit, and who can raise it.
func (l Limit) String() string {
	noun := limitNouns[l.Name]
	if l.Max == 1 {
		noun = strings.Replace(strings.TrimSuffix(noun, "s"), "secrets", "secret", 1)
	}
	return l.describe(cmp.Or(l.controllingField, l.Name), fmt.Sprintf("at most %d %s", l.Max, noun))
}

// Record returns the limit for a process that enforces it without the provider.
func (l Limit) Record() state.Limit { return state.Limit{Max: l.Max, Description: l.String()} }
