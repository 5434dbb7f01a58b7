package eso

import (
	"encoding/json"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
)

// The objects that make a cluster use Slipway's own ESO. They have no Content here: Objects fills that in.
var (
	Store         = kube.Object{Resource: ClusterStores, Kind: "ClusterSecretStore", Name: v1alpha1.WorkspaceStore}
	WebhookConfig = kube.Object{
		Resource: admissionv1.SchemeGroupVersion.WithResource("validatingwebhookconfigurations"),
		Kind:     "ValidatingWebhookConfiguration",
		Name:     "slipway-external-secrets",
	}
)

// Objects returns all the objects that a cluster needs for ESO. ca is the authority of the server at WebhookHost.
func Objects(crds []CRD, ca string) []kube.Object {
	// The webhook configuration comes first, because it tells a later start that the CRDs are Slipway's.
	objects := []kube.Object{WebhookConfig}
	objects[0].Content = webhookConfiguration(ca)
	for _, crd := range crds {
		objects = append(objects, kube.Object{
			Resource: CRDs, Kind: "CustomResourceDefinition", Name: crd.Name(),
			Content: map[string]any{"spec": crd.Spec},
		})
	}
	objects = append(objects, rbacObjects()...)

	store := Store
	store.Content = json.RawMessage(fmt.Sprintf(storeContent, vaultPort))
	return append(objects,
		kube.Namespaces.Object("", vault.LoginNamespace, &corev1.Namespace{}),
		kube.ServiceAccounts.Object(vault.LoginNamespace, vault.LoginServiceAccount,
			&corev1.ServiceAccount{AutomountServiceAccountToken: new(false)}),
		store,
	)
}

// storeContent is the Content of Store. It takes the port of the vault server in the controller's sandbox.
const storeContent = `{"spec": {"provider": {"vault": {
  "server": "http://127.0.0.1:%d",
  "path": "` + StoreMount + `",
  "version": "v2",
  "auth": {"jwt": {
    "path": "` + StoreLogin + `",
    "role": "` + vault.LoginRole + `",
    "kubernetesServiceAccountToken": {
      "serviceAccountRef": {"namespace": "` + vault.LoginNamespace + `", "name": "` + vault.LoginServiceAccount + `"},
      "audiences": ["` + vault.LoginAudience + `"]
    }
  }}
}}}}`

func webhookConfiguration(ca string) *admissionv1.ValidatingWebhookConfiguration {
	webhook := func(kind string, selector *metav1.LabelSelector) admissionv1.ValidatingWebhook {
		return admissionv1.ValidatingWebhook{
			Name: "validate." + kind + "." + group,
			ClientConfig: admissionv1.WebhookClientConfig{
				URL: new("https://" + WebhookHost + "/validate-external-secrets-io-v1-" + kind), CABundle: []byte(ca),
			},
			Rules: []admissionv1.RuleWithOperations{{
				// The webhook refuses no deletion, so a deletion would start it for nothing.
				Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
				Rule: admissionv1.Rule{
					APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: []string{kind + "s"},
				},
			}},
			ObjectSelector:          selector,
			SideEffects:             new(admissionv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
			TimeoutSeconds:          new(int32(30)), // the webhook may have to start first
		}
	}
	notManaged := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: kube.ManagedBy, Operator: metav1.LabelSelectorOpNotIn, Values: []string{kube.FieldManager}},
	}}
	return &admissionv1.ValidatingWebhookConfiguration{Webhooks: []admissionv1.ValidatingWebhook{
		webhook("externalsecret", nil), webhook("secretstore", nil), webhook("clustersecretstore", notManaged),
	}}
}
