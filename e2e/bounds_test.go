//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// dropBounds removes from a decoded schema the bounds that the first release lacked.
func dropBounds(schema map[string]any) {
	delete(schema, "maximum")
	for name, value := range schema {
		if child, ok := value.(map[string]any); ok {
			if name == "requiredClaims" {
				delete(child, "x-kubernetes-validations")
			}
			dropBounds(child)
		}
	}
}

// exportWithoutBounds gives an installation's export copies of its schemas, after dropBounds.
func exportWithoutBounds(t *testing.T, home stack.Workspace) {
	t.Helper()
	export := strings.TrimSpace(home.Kubectl("get", "apiexports", "-o", "name").Run(t))
	names := strings.Fields(home.Kubectl("get", export, "-o", "jsonpath={.spec.latestResourceSchemas[*]}").Run(t))
	for i, name := range names {
		if !strings.Contains(name, ".clusters.") && !strings.Contains(name, ".nodepools.") {
			continue
		}
		var schema map[string]any
		stack.Must(t, json.Unmarshal([]byte(home.Kubectl("get", "apiresourceschema", name, "-o", "json").Run(t)), &schema))
		names[i] = "unbounded" + name
		schema["metadata"] = map[string]any{"name": names[i]}
		dropBounds(schema["spec"].(map[string]any)["versions"].([]any)[0].(map[string]any))
		manifest, err := json.Marshal(schema)
		stack.Must(t, err)
		home.Kubectl("create", "-f", "-").With(string(manifest)).Run(t)
	}
	home.Kubectl("patch", export, "--type=merge", "-p", `{"spec":{"latestResourceSchemas":["`+strings.Join(names, `","`)+`"]}}`).Run(t)
}

func TestObjectsStoredBeyondANewBoundCanBeUpdatedAndDeleted(t *testing.T) {
	t.Parallel()
	cluster := func(name string) string {
		return stack.Manifest(name, fmt.Sprintf(`{power: 'Off', mount: false, secrets: {enabled: false}, apiServer: {audit: {maxSizeMB: 2147483648},
  oidc: {issuerURL: 'https://issuer.invalid', clientID: c, requiredClaims: {%s: v}}}}`, strings.Repeat("k", 257)))
	}
	pool := func(name string) string { return stack.Pool(name, "dev", "none", "kubelet: {podPIDsLimit: 5000000}") }
	host := newOwnHost(t, "root:unbounded")
	host.install(t, "--allow-bind", "alice-team")
	exportWithoutBounds(t, shared.Admin(t, host.home))
	w := host.workspace(t)
	w.Apply(t, cluster("dev"))
	w.Apply(t, pool("work"))

	host.install(t, "--allow-bind", "alice-team")
	for _, manifest := range []string{cluster("new"), pool("new")} {
		stack.Eventually(t, "the bounds to apply", func() error {
			result := w.Kubectl("create", "--dry-run=server", "-f", "-").With(manifest).Try(t.Context())
			return stack.Holds(strings.Contains(result.Stderr, "less than or equal to"), "%v", result)
		})
	}

	t.Log("the provider writes their finalizers and their status, and a user their other fields")
	host.provider(t)
	w.Await(t, `jsonpath={.status.conditions[?(@.type=="Ready")].reason}=`+v1alpha1.ReasonPoweredOff, "cluster", "dev")
	stack.Contains(t, w.Kubectl("slipway", "list").Run(t), "dev")
	w.AwaitPool(t, "work", v1alpha1.ReasonUnknownClass, "")
	w.Patch(t, "dev", `{"idleTimeout":"7h","apiServer":{"audit":{"maxBackups":2}}}`)
	w.Kubectl("patch", "nodepool", "work", "--type=merge", "-p", `{"spec":{"kubelet":{"maxPods":20}}}`).Run(t)
	w.Kubectl("patch", "nodepool", "work", "--type=merge", "-p", `{"spec":{"kubelet":{"podPIDsLimit":5000001}}}`).Fails(t, "4194304")
	require.NotContains(t, w.Kubectl("get", "cluster/dev", "nodepool/work", "-o", "jsonpath={range .items[*]}[{.metadata.finalizers}]{end}").Run(t), "[]")
	w.Kubectl("delete", "nodepool/work", "cluster/dev", "--timeout", stack.Patience.String()).Run(t)
}
