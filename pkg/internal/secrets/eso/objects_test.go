package eso

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
)

// Kubernetes gives the aggregated roles to service accounts too, and an editor can act as those.
func TestNoAggregatedRoleWritesAnExternalSecret(t *testing.T) {
	checked := 0
	for _, object := range rbacObjects() {
		role, isRole := object.Content.(*rbacv1.ClusterRole)
		if !isRole || len(object.Labels) == 0 {
			continue
		}
		for _, rule := range role.Rules {
			if slices.Contains(rule.Resources, "externalsecrets") {
				allowed := []string{"get", "list", "watch", "delete", "deletecollection"}
				require.Subset(t, allowed, rule.Verbs, object.Name)
				checked++
			}
		}
	}
	require.NotZero(t, checked)
}
