//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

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

// exportWithoutBounds gives an installation's export copies of its schemas without those bounds.
func exportWithoutBounds(t *testing.T, home stack.Workspace) {
	t.Helper()
	export := strings.TrimSpace(home.Kubectl("get", "apiexports", "-o", "name").Run(t))
	names := strings.Fields(home.Kubectl("get", export, "-o", "jsonpath={.spec.latestResourceSchemas[*]}").Run(t))
	for i, name := range names {
		if !strings.Contains(name, ".clusters.") && !strings.Contains(name, ".nodepools.") {
			continue
		}
		var schema map[string]any
		require.NoError(t, home.GetJSON(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas/"+name, &schema))
		names[i] = "unbounded" + name
		schema["metadata"] = map[string]any{"name": names[i]}
		dropBounds(schema["spec"].(map[string]any)["versions"].([]any)[0].(map[string]any))
		manifest, err := json.Marshal(schema)
		require.NoError(t, err)
		home.Apply(t, string(manifest))
	}
	patch := `{"spec":{"latestResourceSchemas":["` + strings.Join(names, `","`) + `"]}}`
	home.Kubectl("patch", export, "--type=merge", "-p", patch).Run(t)
}

func TestObjectsStoredBeyondANewBoundCanBeUpdatedAndDeleted(t *testing.T) {
	parallel(t, 30*time.Second)
	cluster := func(name string) string {
		return stack.ClusterYAML(name, fmt.Sprintf(`{power: 'Off', mount: false, secrets: {enabled: false},
  apiServer: {audit: {maxSizeMB: 2147483648},
    oidc: {issuerURL: 'https://issuer.invalid', clientID: c, requiredClaims: {%s: v}}}}`, strings.Repeat("k", 257)))
	}
	pool := func(name string) string {
		return stack.PoolYAML(name, "dev", "none", "kubelet: {podPIDsLimit: 5000000}")
	}
	host := stack.NewStandalone(t, shared)
	host.Install(t)
	exportWithoutBounds(t, host.Operator(t))
	w := host.Workspace(t)
	w.Apply(t, cluster("dev"))
	w.Apply(t, pool("work"))

	host.Install(t)
	for _, manifest := range []string{cluster("new"), pool("new")} {
		w.Kubectl("create", "--dry-run=server", "-f", "-").WithStdin(manifest).
			RetryUntilStderr(t, "less than or equal to")
	}

	t.Log("the provider writes their finalizers and their status, and a user their other fields")
	host.StartProvider(t)
	// This wait uses kubectl, because maxSizeMB does not fit the field of v1alpha1.Cluster.
	w.Wait(t, `jsonpath={.status.conditions[?(@.type=="Ready")].reason}=`+v1alpha1.ReasonPoweredOff, "cluster/dev")
	stack.Contains(t, w.Plugin("list").Run(t), "dev")
	w.WaitForPool(t, "work", v1alpha1.ReasonUnknownClass, "")
	w.Patch(t, "dev", `{"idleTimeout":"7h","apiServer":{"audit":{"maxBackups":2}}}`)
	w.Kubectl("patch", "nodepool", "work", "--type=merge", "-p", `{"spec":{"kubelet":{"maxPods":20}}}`).Run(t)
	w.Kubectl("patch", "nodepool", "work", "--type=merge", "-p", `{"spec":{"kubelet":{"podPIDsLimit":5000001}}}`).
		Fails(t, "4194304")
	for _, object := range []string{"cluster/dev", "nodepool/work"} {
		require.NotEmpty(t, jsonPath(t, w.Login, "{.metadata.finalizers}", object))
	}
	w.Kubectl("delete", "nodepool/work", "cluster/dev", "--timeout", stack.Timeout.String()).Run(t)
}
