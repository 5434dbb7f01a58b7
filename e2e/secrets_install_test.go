//go:build e2e

package e2e

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	workspaceStore = "clustersecretstore/workspace"
	esoWebhook     = "validatingwebhookconfiguration/slipway-external-secrets"
	esoCRD         = "crd/externalsecrets.external-secrets.io"
)

const tenantsOwnCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: externalsecrets.external-secrets.io}
spec:
  group: external-secrets.io
  scope: Namespaced
  names: {kind: ExternalSecret, plural: externalsecrets}
  versions: [{name: v9, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

// TestTheInstallationOfESO tests the objects that the keeper maintains in a cluster for External Secrets.
func TestTheInstallationOfESO(t *testing.T) {
	parallel(t, 40*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	w.Secret("put", "db", "password=one").Run(t)
	c := w.CreateMinimal(t, "dev")
	enableAndSync := func(t *testing.T) {
		t.Helper()
		w.Patch(t, "dev", `{"secrets":{"enabled":true}}`)
		c.Kubectl("get", workspaceStore).Retry(t)
		c.Apply(t, stack.ExternalSecretYAML("db", "db", "1h"))
		waitForSecretValue(t, c, "db", "password", "one")
		waitForSecretsReady(t, w, v1alpha1.ReasonStoreValid)
	}

	t.Run("with secrets off there is none, and a tenant's own is not overwritten", func(t *testing.T) {
		waitForSecretsReady(t, w, v1alpha1.ReasonDisabled)
		all := c.Kubectl("get", "crds,validatingwebhookconfigurations,clusterroles", "-o", "name").Run(t)
		assert.NotContains(t, all, "external-secrets")

		c.Apply(t, tenantsOwnCRD)
		w.Patch(t, "dev", `{"secrets":{"enabled":true}}`)
		waitForSecretsReady(t, w, v1alpha1.ReasonInstallConflict, "externalsecrets.external-secrets.io")
		c.Kubectl("delete", esoCRD).Run(t)
		waitForSecretsReady(t, w, v1alpha1.ReasonIdle)
	})
	t.Run("what is edited or deleted is repaired", func(t *testing.T) {
		w.Patch(t, "dev", `{"secrets":{"enabled":true}}`)
		waitForSecretsReady(t, w, v1alpha1.ReasonIdle)
		editAndWaitForRepair(t, c)
		deleteAndWaitForRepair(t, c)
		enableAndSync(t)
	})
	t.Run("a keeper's restart rewrites nothing, and starts ESO again", func(t *testing.T) {
		enableAndSync(t)
		versions := c.Kubectl("get", "crds,validatingwebhookconfigurations,clusterroles",
			"-l", "app.kubernetes.io/managed-by=slipway", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
		before := versions.Run(t)
		killAndWaitForRestart(t, shared, "keeper", c.ID())
		shared.WaitForPIDs(t, "eso", c.ID(), 2)
		waitForSecretsReady(t, w, v1alpha1.ReasonStoreValid)
		assert.Equal(t, before, versions.Run(t))
	})
	t.Run("switching off removes the webhook, the store and the login, and nothing else", func(t *testing.T) {
		enableAndSync(t)
		pids := shared.WaitForPIDs(t, "eso", c.ID(), 2)
		w.Patch(t, "dev", `{"secrets":{"enabled":false}}`)
		waitForSecretsReady(t, w, v1alpha1.ReasonDisabled)
		c.Kubectl("get", workspaceStore).Fails(t, "NotFound")
		c.Kubectl("get", esoWebhook).Fails(t, "NotFound")
		c.Kubectl("get", "externalsecret/db", "secret/db").Run(t)
		assert.False(t, slices.ContainsFunc(pids, stack.Alive), "ESO is still running")
		shared.VaultServer(t).WaitForRemoval(t, c.ID())

		w.Patch(t, "dev", `{"secrets":{"enabled":true}}`)
		c.Kubectl("delete", "secret", "db").Run(t)
		waitForSecretValue(t, c, "db", "password", "one")
	})
}

func editAndWaitForRepair(t *testing.T, c stack.Cluster) {
	t.Helper()
	for _, edit := range []struct{ object, patch, fields string }{
		{workspaceStore, `{"spec":{"controller":"other"}}`, "{.spec}"},
		{esoWebhook, `{"webhooks":[]}`, "{.webhooks}"},
		{"clusterrole/slipway:external-secrets", `{"rules":[]}`, "{.rules}"},
		{
			"clusterrolebinding/slipway:external-secrets",
			`{"metadata":{"labels":null},"subjects":[]}`, "{.metadata.labels}{.subjects}",
		},
		{"crd/pushsecrets.external-secrets.io", `{"spec":{"names":{"shortNames":["x"]}}}`, "{.spec.names}"},
	} {
		before := jsonPath(t, c.Login, edit.fields, edit.object)
		edited := c.Kubectl("patch", edit.object, "--type=merge", "-p", edit.patch, "-o",
			"jsonpath="+edit.fields).Run(t)
		require.NotEqual(t, before, edited, "the edit of %s changes nothing", edit.object)
		stack.Eventually(t, edit.object+" to be repaired", func() error {
			current := jsonPath(t, c.Login, edit.fields, edit.object)
			return stack.Expect(current == before, "it is %s", current)
		})
	}
}

func deleteAndWaitForRepair(t *testing.T, c stack.Cluster) {
	t.Helper()
	for _, object := range []string{
		workspaceStore, esoWebhook, "namespace/slipway-system", "crd/clustersecretstores.external-secrets.io", esoCRD,
	} {
		readUID := c.Kubectl("get", object, "-o", "jsonpath={.metadata.uid}")
		before := readUID.Run(t)
		c.Kubectl("delete", object, "--wait=false").Run(t)
		stack.Eventually(t, "a new "+object, func() error {
			result := readUID.Try(t.Context())
			return cmp.Or(result.Err(), stack.Expect(result.Stdout != before, "it is the old one"))
		})
	}
	c.Wait(t, "condition=Established", esoCRD)
}
