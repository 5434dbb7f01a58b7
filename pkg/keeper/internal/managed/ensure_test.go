package managed

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/managed/managedtest"
)

func TestANewKeeperWritesOnlyWhatDiffers(t *testing.T) {
	const (
		ours = `metadata: {name: a, resourceVersion: "7", ` +
			`labels: {app.kubernetes.io/managed-by: slipway, team: x}}`
		role      = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, ` + ours
		rule      = `{apiGroups: [""], resources: [pods], verbs: [get]}`
		binding   = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, ` + ours
		roleRef   = `, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: a}`
		account   = `{apiVersion: v1, kind: ServiceAccount, ` + ours
		namespace = `{apiVersion: v1, kind: Namespace, `
		subjects  = `, subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: a}]`
	)
	ns := kube.Namespaces.Object("", "a", &corev1.Namespace{})
	sa := kube.ServiceAccounts.Object("", "a", &corev1.ServiceAccount{AutomountServiceAccountToken: new(false)})
	rights := kube.ClusterRoleFor("a",
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}})
	for name, test := range map[string]struct {
		want    kube.Object
		have    string
		differs bool
	}{
		"a namespace":     {ns, namespace + ours + `, spec: {finalizers: [kubernetes]}}`, false},
		"an account":      {sa, account + `, automountServiceAccountToken: false}`, false},
		"a role":          {rights[0], role + `, rules: [` + rule + `]}`, false},
		"a binding":       {rights[1], binding + roleRef + subjects + `}`, false},
		"a removed label": {ns, namespace + `metadata: {name: a, resourceVersion: "7"}}`, true},
		"a removed false": {sa, account + `}`, true},
		"an added rule":   {rights[0], role + `, rules: [` + rule + `, ` + rule + `]}`, true},
		"an added field": {
			rights[0], role + `, rules: [` + rule + `], aggregationRule: {clusterRoleSelectors: [{}]}}`, true,
		},
		"a removed subject": {rights[1], binding + roleRef + `}`, true},
	} {
		t.Run(name, func(t *testing.T) {
			objects, names := managedtest.New(t, nil, test.have)
			require.NoError(t, (&target{Object: test.want}).ensure(t.Context(), Clients{objects, names}))
			writes := managedtest.Writes(objects)
			require.Equal(t, test.differs, len(writes) > 0, "it wrote %v", writes)
		})
	}
}
