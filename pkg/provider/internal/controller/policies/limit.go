package policies

import (
	"cmp"
	"fmt"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// Defaults holds the limits that apply where no Policy replaces them. A limit that is missing has no default.
type Defaults map[v1alpha1.LimitName]int64

// DefaultsFor returns the Defaults of a host. docs/reference/limits.md lists them. The datastore's limit is not among
// them, because it follows from the memory limit.
func DefaultsFor(host state.Capacity) Defaults {
	return Defaults{
		v1alpha1.LimitClusters: 100,
		// A quarter of the host stays for the other workspaces, because a cluster that is in use is never preempted.
		v1alpha1.LimitAwakeClusters: int64(host.Awake - host.Awake/4),
		v1alpha1.LimitSnapshots:     1000,
		v1alpha1.LimitCredentials:   1000,
		v1alpha1.LimitDiskMB:        20_000,
		v1alpha1.LimitVaultMB:       50,
		v1alpha1.LimitVaultSecrets:  10_000,
		v1alpha1.LimitMemoryMB:      int64(host.MemoryMB),
	}
}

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

// numberIn returns a Policy's value for a limit that is a number, or nil if the Policy does not set it.
func numberIn(spec *v1alpha1.PolicySpec, name v1alpha1.LimitName) *int64 {
	switch name {
	case v1alpha1.LimitClusters:
		return spec.MaxClusters
	case v1alpha1.LimitAwakeClusters:
		return spec.MaxAwakeClusters
	case v1alpha1.LimitNodes:
		return spec.MaxNodes
	case v1alpha1.LimitSnapshots:
		return spec.MaxSnapshots
	case v1alpha1.LimitCredentials:
		return spec.MaxCredentials
	case v1alpha1.LimitDiskMB:
		return spec.MaxDiskMB
	case v1alpha1.LimitVaultMB:
		return spec.MaxVaultMB
	case v1alpha1.LimitVaultSecrets:
		return spec.MaxVaultSecrets
	case v1alpha1.LimitMemoryMB:
		return spec.MaxMemoryMB
	}
	if name == v1alpha1.LimitDatastoreMB && spec.MaxDatastoreMB != 0 {
		return new(int64(spec.MaxDatastoreMB))
	}
	return nil
}

// source is where a limit comes from. The zero value stands for the Defaults.
type source struct {
	policy *v1alpha1.Policy
	// tree is the path of the workspace that shares the Policy's counts with its descendants. It is the Policy's
	// workspace or, with the scope EachChild, a child of that.
	tree string
}

func (s source) isDefault() bool { return s.policy == nil }

// isTotal reports whether the source is a Policy whose status holds each host's counts.
func (s source) isTotal() bool { return s.policy != nil && isTotal(s.policy) }

func isTotal(p *v1alpha1.Policy) bool { return p.Spec.Scope != v1alpha1.ScopeEachChild }

// describe tells a tenant what the source allows, and who can change that.
func (s source) describe(name v1alpha1.LimitName, allowed string) string {
	if s.isDefault() {
		return fmt.Sprintf("the default limits allow a workspace %s (%s, which the operator can raise with a Policy)",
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
	// setAs is the field that has to be changed for a higher limit. It differs from Name if one limit follows another.
	setAs v1alpha1.LimitName
}

// String tells a tenant the limit, and who can raise it.
func (l Limit) String() string {
	noun := limitNouns[l.Name]
	if l.Max == 1 {
		noun = strings.Replace(strings.TrimSuffix(noun, "s"), "secrets", "secret", 1)
	}
	return l.describe(cmp.Or(l.setAs, l.Name), fmt.Sprintf("at most %d %s", l.Max, noun))
}

// Record returns the limit for a process that enforces it without the provider.
func (l Limit) Record() state.Limit { return state.Limit{Max: l.Max, Description: l.String()} }

// refuse returns the refusal of one more unit while used units are in use.
func (l Limit) refuse(used int64) error {
	verb := "are"
	if used == 1 {
		verb = "is"
	}
	message := fmt.Sprintf("%s, and %d %s in use", l, used, verb)
	// An operator may set a count to make work queue, so clients wait at PolicyLimit. At LimitReached they give up.
	if l.isDefault() || l.Name == v1alpha1.LimitDiskMB {
		return reconcile.Stalled(v1alpha1.ReasonLimitReached, "%s: %s", message, howToMakeRoom[l.Name])
	}
	return Refusal("%s", message)
}

var howToMakeRoom = map[v1alpha1.LimitName]string{
	v1alpha1.LimitClusters:    "delete a cluster to make room",
	v1alpha1.LimitSnapshots:   "delete a Snapshot to make room",
	v1alpha1.LimitCredentials: "delete a Credential or a JoinToken to make room",
	v1alpha1.LimitDiskMB: "to make room, delete Snapshots, or run kubectl slipway delete --purge " +
		"on clusters or on the names from kubectl slipway list --deleted",
}

// Refusal returns an error with the reason PolicyLimit. Whatever is refused is requeued when the Policies change.
func Refusal(format string, args ...any) error {
	return reconcile.Stalled(v1alpha1.ReasonPolicyLimit, format, args...)
}

// IsRefusal reports whether an error says that a limit blocks something.
func IsRefusal(err error) bool {
	reason := reconcile.StateOf(err).Reason
	return reason == v1alpha1.ReasonPolicyLimit || reason == v1alpha1.ReasonLimitReached
}

// WithOutcome adds to an error with the reason PolicyLimit what becomes of the blocked object. It returns any other
// error unchanged.
func WithOutcome(err error, outcome string) error {
	if refusal := reconcile.StateOf(err); refusal.Reason == v1alpha1.ReasonPolicyLimit {
		return Refusal("%s; %s", refusal.Message, outcome)
	}
	return err
}
