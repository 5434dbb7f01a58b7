package k3s

import (
	"context"

	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	// KeeperUser is the user of the keeper's own requests.
	KeeperUser = "slipway:keeper"
	// supervisorUser is the user of the controllers in k3s's server.
	supervisorUser = "system:k3s-supervisor"
	// agentUser is the user of the controllers in k3s's agent, some of which run even with --disable-agent.
	agentUser = "system:k3s-controller"

	mastersGroup = "system:masters"
)

// RBACObjects returns the RBAC objects that a slot needs in every cluster. k3s checks each second that it has these
// rights, and exits after 15 minutes without them. k3s's rolebindings.yaml grants them too, but only clusters with
// nodes get that manifest.
func RBACObjects() []kube.Object {
	return kube.NamedClusterRoleFor("slipway:k3s", agentUser, rbacv1.PolicyRule{
		APIGroups: []string{discoveryv1.GroupName},
		Resources: []string{"endpointslices"},
		Verbs:     []string{"list", "watch"},
	})
}

// replaceRule replaces a rule in the named ClusterRole and its copies in aggregated ClusterRoles. It does nothing if
// the named role lacks the rule. It writes to the datastore, so the change applies from the next slot's first request.
func replaceRule(ctx context.Context, store *datastore.Store, name string, from, to rbacv1.PolicyRule) error {
	stored, err := store.Get(ctx, clusterRolesPrefix+name)
	if err != nil {
		return err
	}
	source := withRuleReplaced(stored, from, to)
	if source == nil {
		return nil
	}

	var changed []*rbacv1.ClusterRole
	if err := store.Each(ctx, clusterRolesPrefix, func(entry datastore.Entry) {
		if role := withRuleReplaced(entry.Value, from, to); role != nil && role.AggregationRule != nil {
			changed = append(changed, role)
		}
	}); err != nil {
		return err
	}
	// The source is written last, so that the next call finishes the work of an interrupted call.
	for _, role := range append(changed, source) {
		value, err := runtime.Encode(storageCodec, role)
		if err != nil {
			return err
		}
		if err := store.Update(ctx, clusterRolesPrefix+role.Name, value); err != nil {
			return err
		}
	}
	return nil
}

// withRuleReplaced returns nil unless stored is a ClusterRole that has the rule from.
func withRuleReplaced(stored []byte, from, to rbacv1.PolicyRule) *rbacv1.ClusterRole {
	var role rbacv1.ClusterRole
	if runtime.DecodeInto(storageCodec, stored, &role) != nil {
		return nil
	}
	for i, rule := range role.Rules {
		if equality.Semantic.DeepEqual(rule, from) {
			role.Rules[i] = to
			return &role
		}
	}
	return nil
}
