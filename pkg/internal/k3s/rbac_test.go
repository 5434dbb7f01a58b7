package k3s

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

func TestEditorsWriteNoExternalSecretAtTheFirstRequest(t *testing.T) {
	rule := func(resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{
			APIGroups: []string{"external-secrets.io"}, Resources: []string{resource}, Verbs: verbs,
		}
	}
	other := rule("pushsecrets", "get")
	released := rule("externalsecrets", "create", "update", "patch", "delete", "deletecollection")
	const source = "slipway:external-secrets:edit"
	file := datastore.File(filepath.Join(t.TempDir(), "state.db"))
	require.NoError(t, os.WriteFile(string(file), nil, 0o600))
	aggregations := map[string]*rbacv1.AggregationRule{source: nil, "edit": {}, "admin": {}, "tenants-own": nil}
	fill := func(put func(datastore.Entry) error) error {
		for name, aggregation := range aggregations {
			role := &rbacv1.ClusterRole{AggregationRule: aggregation, Rules: []rbacv1.PolicyRule{other, released}}
			role.Name = name
			role.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind("ClusterRole"))
			value, err := runtime.Encode(storageCodec, role)
			require.NoError(t, err)
			require.NoError(t, put(datastore.Entry{Key: "/registry/clusterroles/" + name, Value: value}))
		}
		return nil
	}
	require.NoError(t, datastore.Replace(t.Context(), file, func(string) bool { return false }, fill))
	store, err := datastore.Open(t.Context(), file, false)
	require.NoError(t, err)
	defer store.Close()

	_, err = PrepareDatastore(t.Context(), store)
	require.NoError(t, err)
	deletes := rule("externalsecrets", "delete", "deletecollection")
	for name, want := range map[string]rbacv1.PolicyRule{
		source: deletes, "edit": deletes, "admin": deletes, "tenants-own": released,
	} {
		value, err := store.Get(t.Context(), clusterRolesPrefix+name)
		require.NoError(t, err)
		var role rbacv1.ClusterRole
		_, _, err = storageCodec.Decode(value, nil, &role)
		require.NoError(t, err)
		require.Equal(t, []rbacv1.PolicyRule{other, want}, role.Rules, name)
	}
}
