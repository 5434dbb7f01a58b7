package rolebindings

import (
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/managed/managedtest"
)

func TestEditorsAreBoundOutsideSystemNamespaces(t *testing.T) {
	for namespace, want := range map[string][]string{
		clusterScope:     {"create clusterrolebindings", "create clusterrolebindings"},
		"default":        {"create rolebindings", "create rolebindings"},
		"kube-system":    nil,
		"kube-public":    nil,
		"slipway-system": nil,
	} {
		client, _ := managedtest.New(t, nil)
		for range 2 {
			require.NoError(t, reconcile(t.Context(), client, namespace))
			require.Equal(t, want, managedtest.Writes(client), namespace)
		}
	}
}

func TestAChangedBindingIsReverted(t *testing.T) {
	want := namespaceBindings[0]
	for name, test := range map[string]struct {
		change func(*binding)
		writes []string
	}{
		"no subject": {func(b *binding) { b.Subjects = nil }, []string{"patch rolebindings"}},
		"no label":   {func(b *binding) { b.Labels = nil }, []string{"patch rolebindings"}},
		"another role": {
			func(b *binding) { b.RoleRef.Name = "a" }, []string{"delete rolebindings", "create rolebindings"},
		},
	} {
		fake, _ := managedtest.New(t, nil)
		client := kube.RoleBindings.In(fake, "default")
		changed := want.DeepCopy()
		test.change(changed)
		_, err := client.Create(t.Context(), changed)
		require.NoError(t, err)
		fake.ClearActions()

		require.NoError(t, ensureAll(t.Context(), client, []*binding{want}))
		require.Equal(t, test.writes, managedtest.Writes(fake), name)
		got, err := client.Get(t.Context(), want.Name)
		require.NoError(t, err)
		require.Equal(t, []any{want.RoleRef, want.Subjects, want.Labels}, []any{got.RoleRef, got.Subjects, got.Labels})
	}
}
