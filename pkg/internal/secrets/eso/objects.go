package eso

import (
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
)

const generatorsGroup = "generators." + group

// The objects that make a cluster use Slipway's own ESO, with no content.
var (
	Store        = kube.Object{Resource: ClusterStores, Kind: "ClusterSecretStore", Name: v1alpha1.WorkspaceStore}
	Registration = kube.Object{
		Resource: admissionv1.SchemeGroupVersion.WithResource("validatingwebhookconfigurations"),
		Kind:     "ValidatingWebhookConfiguration", Name: "slipway-external-secrets",
	}
)

// CRDs is the resource of CustomResourceDefinitions.
var CRDs = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

type withSpec[T any] struct {
	Spec T `json:"spec"`
}

// Objects returns all that a cluster needs. ca verifies the server at WebhookHost.
func Objects(crds []CRD, ca string) []kube.Object {
	store, registration := Store, Registration
	store.Content, registration.Content = storeContent(), webhooks(ca)
	// The registration first: it tells a later start that the CRDs are Slipway's.
	objects := []kube.Object{registration}
	for _, crd := range crds {
		objects = append(objects, kube.Object{Resource: CRDs, Kind: "CustomResourceDefinition", Name: crd.Name(), Content: withSpec[any]{crd.Spec}})
	}
	return append(append(objects, access()...),
		kube.Namespaces.Object("", vault.LoginNamespace, &corev1.Namespace{}),
		kube.ServiceAccounts.Object(vault.LoginNamespace, vault.LoginServiceAccount, &corev1.ServiceAccount{AutomountServiceAccountToken: new(false)}),
		store,
	)
}

func storeContent() any {
	var spec struct {
		Provider struct {
			Vault struct {
				Server  string `json:"server"`
				Path    string `json:"path"`
				Version string `json:"version"`
				Auth    struct {
					JWT struct {
						Path  string `json:"path"`
						Role  string `json:"role"`
						Token struct {
							Account struct {
								Namespace string `json:"namespace"`
								Name      string `json:"name"`
							} `json:"serviceAccountRef"`
							Audiences []string `json:"audiences"`
						} `json:"kubernetesServiceAccountToken"`
					} `json:"jwt"`
				} `json:"auth"`
			} `json:"vault"`
		} `json:"provider"`
	}
	v, jwt := &spec.Provider.Vault, &spec.Provider.Vault.Auth.JWT
	v.Server, v.Path, v.Version = fmt.Sprintf("http://127.0.0.1:%d", vaultPort), StoreMount, "v2"
	jwt.Path, jwt.Role, jwt.Token.Audiences = StoreLogin, vault.LoginRole, []string{vault.LoginAudience}
	jwt.Token.Account.Namespace, jwt.Token.Account.Name = vault.LoginNamespace, vault.LoginServiceAccount
	return withSpec[any]{spec}
}

func webhooks(ca string) *admissionv1.ValidatingWebhookConfiguration {
	hook := func(kind string, selector *metav1.LabelSelector) admissionv1.ValidatingWebhook {
		return admissionv1.ValidatingWebhook{
			Name: "validate." + kind + "." + group,
			ClientConfig: admissionv1.WebhookClientConfig{
				URL: new("https://" + WebhookHost + "/validate-external-secrets-io-v1-" + kind), CABundle: []byte(ca),
			},
			Rules: []admissionv1.RuleWithOperations{{
				// It refuses no deletion, and would be started for nothing.
				Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: []string{kind + "s"}},
			}},
			ObjectSelector: selector, SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			TimeoutSeconds: new(int32(30)), // it may have to start first
		}
	}
	notOurs := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: kube.ManagedBy, Operator: metav1.LabelSelectorOpNotIn, Values: []string{kube.FieldManager}},
	}}
	return &admissionv1.ValidatingWebhookConfiguration{Webhooks: []admissionv1.ValidatingWebhook{
		hook("externalsecret", nil), hook("secretstore", nil), hook("clustersecretstore", notOurs),
	}}
}

// EditRole is the ClusterRole that Kubernetes aggregates into its edit and admin.
const EditRole = User + ":edit"

var (
	// EditRule is what EditRole may do with ExternalSecrets.
	EditRule = rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{"externalsecrets"}, Verbs: []string{"delete", "deletecollection"}}
	// FormerEditRule stands in its place in clusters and snapshots from the first release.
	FormerEditRule = rbacv1.PolicyRule{
		APIGroups: []string{group}, Resources: []string{"externalsecrets"}, Verbs: []string{"create", "update", "patch", "delete", "deletecollection"},
	}
)

func access() []kube.Object {
	read, write := []string{"get", "list", "watch"}, []string{"create", "update", "patch", "delete", "deletecollection"}
	rule := func(apiGroup string, verbs []string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{apiGroup}, Resources: resources, Verbs: verbs}
	}
	// addTo returns a ClusterRole that Kubernetes aggregates into its own of that name.
	addTo := func(role string, rules ...rbacv1.PolicyRule) kube.Object {
		o := kube.ClusterRoles.Object("", User+":"+role, &rbacv1.ClusterRole{Rules: rules})
		o.Labels = map[string]string{rbacv1.GroupName + "/aggregate-to-" + role: "true"}
		return o
	}
	controller := kube.ClusterRoleFor(User,
		rule(group, read, "*"), rule(group, write, "externalsecrets", "pushsecrets"), rule(group, []string{"update", "patch"}, "*"),
		rule(generatorsGroup, read, "*"), rule(generatorsGroup, write, "generatorstates"),
		rule("", read, "secrets", "configmaps", "serviceaccounts", "namespaces"), rule("", write, "secrets"),
		rule("", []string{"create"}, "serviceaccounts/token"), rule("", []string{"create", "patch"}, "events"),
	)
	return append(controller,
		// A viewer may read neither stores nor Fake generators, which can hold secret values.
		addTo("view", rule(group, read, "externalsecrets", "pushsecrets"), rule(generatorsGroup, read, "passwords", "uuids")),
		// An ExternalSecret reads the Vault, so an editor, and any service account with that role, may only delete one.
		// A store can borrow the controller's own identity, and a PushSecret's selector reads Secrets of
		// all namespaces. So an editor may write neither.
		addTo("edit", EditRule, rule(generatorsGroup, write, "passwords", "uuids")),
		kube.ClusterRoles.Object("", v1alpha1.ExternalSecretsWriter, &rbacv1.ClusterRole{
			Rules: []rbacv1.PolicyRule{rule(group, slices.Concat(read, write), "externalsecrets")},
		}),
	)
}
