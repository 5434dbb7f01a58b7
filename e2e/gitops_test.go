//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// argoHealth is what Argo CD should make of each verdict of kstatus.
var argoHealth = map[kstatus.Status]string{
	kstatus.InProgressStatus: "Progressing", kstatus.CurrentStatus: "Healthy", kstatus.FailedStatus: "Degraded",
}

func toLua(state *lua.LState, value any) lua.LValue {
	switch value := value.(type) {
	case map[string]any:
		table := state.NewTable()
		for key, item := range value {
			table.RawSetString(key, toLua(state, item))
		}
		return table
	case []any:
		table := state.NewTable()
		for _, item := range value {
			table.Append(toLua(state, item))
		}
		return table
	case int64:
		return lua.LNumber(value)
	}
	return lua.LString(fmt.Sprint(value))
}

// judgeAsArgoCD runs the shipped health check, with the interpreter that Argo CD has. A kind without one is healthy.
func judgeAsArgoCD(t *testing.T, obj *unstructured.Unstructured) string {
	t.Helper()
	var settings corev1.ConfigMap
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, stack.Bin("../config/argocd/health.yaml"))), &settings))
	script, found := settings.Data["resource.customizations.health.slipway.dev_"+obj.GetKind()]
	if !found {
		return "Healthy"
	}
	state := lua.NewState()
	defer state.Close()
	state.SetGlobal("obj", toLua(state, obj.Object))
	require.NoError(t, state.DoString(script))
	return state.GetField(state.Get(-1), "status").String()
}

// waitForVerdict waits until kstatus gives each object a verdict, and checks that Argo CD's health check agrees. An
// object is named by its resource and its name, such as clusters/dev.
func waitForVerdict(t *testing.T, w stack.Workspace, want kstatus.Status, objects ...string) {
	t.Helper()
	for _, path := range objects {
		obj := &unstructured.Unstructured{}
		stack.Eventually(t, path+" to be "+string(want), func() error {
			if err := w.GetJSON(t, stack.APIPath+"/"+path, obj); err != nil {
				return err
			}
			result, err := kstatus.Compute(obj)
			require.NoError(t, err)
			return stack.Expect(result.Status == want, "it is %s: %s", result.Status, result.Message)
		})
		assert.Equal(t, argoHealth[want], judgeAsArgoCD(t, obj), path)
	}
}

func joinTokenYAML(name, cluster string) string {
	return fmt.Sprintf(`{apiVersion: slipway.dev/v1alpha1, kind: JoinToken, metadata: {name: %s},
  spec: {clusterName: %s, sha256: "%064x"}}`, name, cluster, name)
}

func TestKstatus(t *testing.T) {
	parallel(t, 60*time.Second)
	_, nodeFlags := newFileDriver(t, "")
	host := stack.StartStandalone(t, shared, nodeFlags...)
	w := host.Workspace(t)
	waitForVerdict(t, w, kstatus.CurrentStatus, "catalogs/"+v1alpha1.CatalogName,
		"workspacequotas/"+v1alpha1.WorkspaceQuotaName)

	t.Log("an object that no provider has seen is in progress")
	host.StopProvider(t)
	w.Apply(t, stack.ClusterYAML("dev", "{mount: false, secrets: {enabled: false}}"),
		credentialYAML("good", "dev", "role: view"), snapshotYAML("good", "dev"),
		stack.PoolYAML("good", "dev", "far", ""), joinTokenYAML("good", "dev"))
	good := []string{"clusters/dev", "credentials/good", "snapshots/good", "nodepools/good", "jointokens/good"}
	waitForVerdict(t, w, kstatus.InProgressStatus, good...)

	t.Log("ready, and then asleep")
	host.StartProvider(t)
	good = append(good, "vaults/"+v1alpha1.VaultName)
	waitForVerdict(t, w, kstatus.CurrentStatus, good...)
	w.Plugin("sleep", "dev").Retry(t)
	w.WaitForReady(t, "dev", v1alpha1.ReasonAsleep)
	waitForVerdict(t, w, kstatus.CurrentStatus, good...)
	hostName := jsonPath(t, w.Login, "{.status.host}", "cluster/dev")
	waitForVerdict(t, host.Operator(t), kstatus.CurrentStatus, "hosts/"+hostName)

	t.Log("broken")
	w.Apply(t, stack.ClusterYAML("unknown", "{version: v1.99.0+k3s1}"),
		credentialYAML("bad", "dev", "role: view, secretRef: {namespace: missing}"), snapshotYAML("bad", "missing"),
		stack.PoolYAML("bad", "dev", "missing", ""))
	waitForVerdict(t, w, kstatus.FailedStatus, "clusters/unknown", "credentials/bad", "snapshots/bad", "nodepools/bad")
	w.Patch(t, "dev", `{"version":"v1.99.0+k3s1"}`)
	waitForVerdict(t, w, kstatus.FailedStatus, "clusters/dev")
	assert.Equal(t, v1alpha1.ClusterReady, w.Get(t, "dev").Status.Phase)

	t.Log("mended")
	w.Patch(t, "dev", `{"version":null}`)
	w.Apply(t, objectYAML("Namespace", "missing"))
	waitForVerdict(t, w, kstatus.CurrentStatus, "clusters/dev", "credentials/bad")

	t.Log("Helm does not take a broken Cluster for deployed")
	chart := writeChart(t)
	writeFile(t, filepath.Join(chart, "templates", "all.yaml"), stack.ClusterYAML("charted", "{version: v1.99.0+k3s1}"))
	stack.Command{
		Path: os.Getenv("SLIPWAY_HELM"), Env: w.Env(),
		Args: []string{"install", "app", chart, "--wait", "--timeout=5s"},
	}.Fails(t, "charted", "Failed")

	t.Log("switched off, and deleted")
	w.Patch(t, "dev", `{"power":"Off"}`)
	w.WaitForReady(t, "dev", v1alpha1.ReasonPoweredOff)
	off := &unstructured.Unstructured{}
	require.NoError(t, w.GetJSON(t, stack.APIPath+"/clusters/dev", off))
	assert.Equal(t, "Suspended", judgeAsArgoCD(t, off))
	w.Kubectl("delete", "cluster/dev").Run(t)
	waitForVerdict(t, w, kstatus.CurrentStatus,
		"deletedclusters/"+jsonPath(t, w.Login, "{.items[0].metadata.name}", "deletedclusters"))
}

// argoCDLogin reads one of Argo CD's cluster Secrets, as Argo CD does.
func argoCDLogin(t *testing.T, w stack.Workspace, c stack.Cluster, secret string) stack.Login {
	t.Helper()
	var object corev1.Secret
	require.NoError(t, w.GetJSON(t, "/api/v1/namespaces/default/secrets/"+secret, &object))
	var config struct {
		TLSClientConfig struct {
			ServerName                string
			CAData, CertData, KeyData []byte
		}
	}
	require.NoError(t, json.Unmarshal(object.Data["config"], &config))
	tls := config.TLSClientConfig
	return c.WithConfig(t, func(server *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		*server = clientcmdapi.Cluster{
			Server: string(object.Data["server"]), TLSServerName: tls.ServerName, CertificateAuthorityData: tls.CAData,
		}
		*user = clientcmdapi.AuthInfo{ClientCertificateData: tls.CertData, ClientKeyData: tls.KeyData}
	})
}

func TestACredentialRenewsItself(t *testing.T) {
	parallel(t, 75*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.CreateMinimal(t, "dev")
	w.Apply(t, credentialYAML("argo", "dev",
		"role: admin, renew: true, ttl: 1m, secretFormat: ArgoCD, secretLabels: {a: b}"))
	w.Wait(t, "condition=Ready", "credential/argo")
	stack.Contains(t, jsonPath(t, w.Login, "{.metadata.labels}", "secret/argo-credential"),
		`"argocd.argoproj.io/secret-type":"cluster"`, `"a":"b"`)
	first := argoCDLogin(t, w, c, "argo-credential")

	t.Log("whatever the Secret holds works, until the first certificate has expired")
	stack.Eventually(t, "the first certificate to expire", func() error {
		requireAuthenticated(t, argoCDLogin(t, w, c, "argo-credential"))
		return stack.Expect(first.GetJSON(t, "/api", nil) != nil, "it still works")
	})
	latest := argoCDLogin(t, w, c, "argo-credential")
	w.Kubectl("delete", "credential/argo").Run(t)
	requireUnauthorized(t, latest)
}
