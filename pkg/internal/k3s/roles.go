package k3s

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const clusterRolePrefix = "/registry/clusterroles/"

var clusterRoleCodec = func() runtime.Serializer {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(rbacv1.SchemeGroupVersion, &rbacv1.ClusterRole{})
	return protobuf.NewSerializer(scheme, scheme)
}()

// replaceRule replaces a rule of a stored ClusterRole, if it has that rule, and the copies in aggregated ClusterRoles.
// Unlike a change through the API, this applies to the first request of the next slot.
func replaceRule(ctx context.Context, store *datastore.Store, name string, from, to rbacv1.PolicyRule) error {
	stored, err := store.Get(ctx, clusterRolePrefix+name)
	if err != nil {
		return err
	}
	source := withRuleReplaced(stored, from, to)
	if source == nil {
		return nil
	}
	entries, err := store.List(ctx, clusterRolePrefix)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if role := withRuleReplaced(entry.Value, from, to); role != nil && role.AggregationRule != nil {
			if err := replaceRole(ctx, store, role); err != nil {
				return err
			}
		}
	}
	return replaceRole(ctx, store, source) // last, so that the next call finishes one that was interrupted
}

// withRuleReplaced returns nil unless stored is a ClusterRole with the rule from.
func withRuleReplaced(stored []byte, from, to rbacv1.PolicyRule) *rbacv1.ClusterRole {
	var role rbacv1.ClusterRole
	if _, _, err := clusterRoleCodec.Decode(stored, nil, &role); err != nil {
		return nil
	}
	i := slices.IndexFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return equality.Semantic.DeepEqual(rule, from) })
	if i < 0 {
		return nil
	}
	role.Rules[i] = to
	return &role
}

func replaceRole(ctx context.Context, store *datastore.Store, role *rbacv1.ClusterRole) error {
	value, err := encodeClusterRole(role)
	if err != nil {
		return err
	}
	return store.Replace(ctx, clusterRolePrefix+role.Name, value)
}

func encodeClusterRole(role *rbacv1.ClusterRole) ([]byte, error) {
	role.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind("ClusterRole"))
	return runtime.Encode(clusterRoleCodec, role)
}
