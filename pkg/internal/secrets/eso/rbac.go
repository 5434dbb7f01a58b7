package eso

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// EditRole is the ClusterRole that Kubernetes aggregates into its edit and admin roles.
const EditRole = User + ":edit"

var (
	read  = []string{"get", "list", "watch"}
	write = []string{"create", "update", "patch", "delete", "deletecollection"}

	// EditRule is EditRole's rule for ExternalSecrets. Whoever writes an ExternalSecret can read the Vault, so an
	// editor, and any service account with that role, may only delete them.
	EditRule = rule(group, []string{"delete", "deletecollection"}, "externalsecrets")
	// FormerEditRule is what clusters and snapshots from the first release have in place of EditRule.
	FormerEditRule = rule(group, write, "externalsecrets")
)

func rule(apiGroup string, verbs []string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{apiGroup}, Resources: resources, Verbs: verbs}
}

// aggregatedTo returns a ClusterRole that Kubernetes aggregates into its built-in role of that name.
func aggregatedTo(role string, rules ...rbacv1.PolicyRule) kube.Object {
	o := kube.ClusterRoles.Object("", User+":"+role, &rbacv1.ClusterRole{Rules: rules})
	o.Labels = map[string]string{rbacv1.GroupName + "/aggregate-to-" + role: "true"}
	return o
}

// rbacObjects returns the controller's role and binding, and the roles for the cluster's users.
func rbacObjects() []kube.Object {
	controller := kube.ClusterRoleFor(User,
		rule(group, read, "*"),
		rule(group, write, "externalsecrets", "pushsecrets"),
		rule(group, []string{"update", "patch"}, "*"),
		rule(generatorsGroup, read, "*"),
		rule(generatorsGroup, write, "generatorstates"),
		rule("", read, "secrets", "configmaps", "serviceaccounts", "namespaces"),
		rule("", write, "secrets"),
		rule("", []string{"create"}, "serviceaccounts/token"),
		rule("", []string{"create", "patch"}, "events"),
	)
	return append(controller,
		// A viewer may read neither stores nor Fake generators, which can hold secret values.
		aggregatedTo("view",
			rule(group, read, "externalsecrets", "pushsecrets"),
			rule(generatorsGroup, read, "passwords", "uuids")),
		// An editor may write neither stores, which can borrow the controller's own identity, nor PushSecrets, whose
		// selector reads the Secrets of all namespaces.
		aggregatedTo("edit", EditRule, rule(generatorsGroup, write, "passwords", "uuids")),
		kube.ClusterRoles.Object("", v1alpha1.ExternalSecretsWriter, &rbacv1.ClusterRole{
			Rules: []rbacv1.PolicyRule{rule(group, slices.Concat(read, write), "externalsecrets")},
		}),
	)
}
