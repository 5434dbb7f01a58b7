//go:build e2e

package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const exportsV1alpha1 = "apiexports.v1alpha1.apis.kcp.io"

const olderSchema = `
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata: {name: older.clusters.slipway.dev}
spec:
  group: slipway.dev
  scope: Cluster
  names: {kind: Cluster, listKind: ClusterList, plural: clusters, singular: cluster}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

func TestOnAnExistingKCP(t *testing.T) {
	parallel(t, 60*time.Second)
	host := stack.StartStandalone(t, shared)
	stack.Eventually(t, "the provider to be healthy before the first binding", func() error {
		report := doctor(t, host.Instance)
		return stack.Expect(strings.Contains(report, "ok    provider process"), "doctor says:\n%s", report)
	})
	w := host.Workspace(t)
	c := w.Create(t, "dev", "--secrets=false")
	createConfigMap(t, c, "kept")

	t.Run("install does not overwrite the admin's kubeconfig", func(t *testing.T) {
		admin := shared.Admin(t, "root").Kubeconfig
		install := stack.Slipway("install", "--kubeconfig", admin, "--provider-kubeconfig", admin)
		install.Fails(t, "give another --provider-kubeconfig")
	})
	t.Run("only the allowed group may bind", func(t *testing.T) {
		bob := shared.NewWorkspace(t, stack.Unbound, "bob")
		bob.Plugin("bind", "--export-path", host.Home).Fails(t, "--allow-bind")
		bound := stack.WorkspaceType("{path: '" + host.Home + "', name: slipway}")
		w.CreateChild(t, "child", bound).Plugin("list").Retry(t)
	})
	t.Run("the provider's identity can do nothing else", func(t *testing.T) {
		for _, path := range []string{
			host.Home + "/api/v1/secrets",
			host.Home + "/apis/apis.kcp.io/v1alpha1/apiexports",
			host.Home + "/apis/rbac.authorization.k8s.io/v1/clusterroles",
			w.Path + "/api/v1/secrets",
		} {
			assertStatus(t, http.StatusForbidden, withoutWorkspace(t, host.Identity), "/clusters/"+path)
		}
	})
	t.Run("install upgrades an older schema, and keeps the provider's token", func(t *testing.T) {
		testSchemaUpgrade(t, host, w)
		requireConfigMap(t, c.Login, "kept")
	})
	t.Run("without the provider, the front starts a keeper that has died", func(t *testing.T) {
		host.StopProvider(t)
		stack.Kill(t, host.PID(t, "keeper", c.ID()))
		requireConfigMap(t, c.Login, "kept")
		host.StartProvider(t)
	})
	t.Run("kubeconfigs, certificates and the mount follow a new address", func(t *testing.T) {
		testNewAddress(t, host, w)
	})
}

func testSchemaUpgrade(t *testing.T, host *stack.Standalone, w stack.Workspace) {
	operator, kubeconfig := host.Operator(t), readFile(t, host.Identity.Kubeconfig)
	exportedSchemas := func() string {
		return jsonPath(t, operator.Login, "{.spec.latestResourceSchemas}", exportsV1alpha1, v1alpha1.ExportName)
	}
	current := exportedSchemas()
	operator.Apply(t, olderSchema)
	older := regexp.MustCompile(`\w+\.clusters\.`).ReplaceAllString(current, "older.clusters.")
	patch := `{"spec":{"latestResourceSchemas":` + older + `}}`
	operator.Kubectl("patch", exportsV1alpha1, v1alpha1.ExportName, "--type=merge", "-p", patch).Run(t)
	const boundSchema = `jsonpath={.status.boundResources[?(@.resource=="clusters")].schema.name}=`
	w.Wait(t, boundSchema+"older.clusters.slipway.dev", "apibinding", v1alpha1.ExportName)

	host.InstallCommand(t).Run(t)
	assert.True(t, kubeconfig == readFile(t, host.Identity.Kubeconfig), "the provider's kubeconfig has changed")
	assert.Equal(t, current, exportedSchemas())
	w.Kubectl("create", "--dry-run=server", "-f", "-").WithStdin(stack.ClusterYAML("a.b", "{}")).
		RetryUntilStderr(t, "DNS label")
}

func testNewAddress(t *testing.T, host *stack.Standalone, w stack.Workspace) {
	newCredential(t, w, "reader", "dev", "role: view")
	host.StopProvider(t)
	host.StopFront(t)
	host.Address = stack.ReserveAddress(t, "127.0.0.3")
	host.StartFront(t)
	host.StartProvider(t)

	endpoint := "https://" + host.Address + v1alpha1.EndpointPath(w.Get(t, "dev").Status.ID)
	w.Wait(t, "jsonpath={.status.endpoint}="+endpoint, "cluster/dev", "credential/reader")
	w.Wait(t, "condition=Mounted", "cluster", "dev")
	c := w.Connect(t, "dev")
	shared.TrustFront(t, host.Address, c.Status.URLCertificateAuthority)
	for _, login := range []stack.Login{c.Login, w.Virtual(t, c), w.Mount(t, c), credentialLogin(t, w, "reader")} {
		waitForConfigMap(t, login, "kept")
	}
}

func TestARevokedProviderTokenStaysRevoked(t *testing.T) {
	parallel(t, 20*time.Second)
	host := stack.NewStandalone(t, shared)
	host.Install(t)
	old := shared.Login(t, []byte(readFile(t, host.Identity.Kubeconfig)))
	listHosts := func(login stack.Login) stack.Command {
		return login.Kubectl("get", "--raw", "/clusters/"+host.Home+stack.APIPath+"/hosts")
	}
	listHosts(old).Retry(t)

	host.Operator(t).Kubectl("delete", "secret", "--namespace", v1alpha1.ProviderNamespace, "provider-token").Run(t)
	host.Install(t)
	listHosts(old).RetryUntilStderr(t, "You must be logged in")
	listHosts(host.Identity).Retry(t)
	listHosts(old).Fails(t, "You must be logged in")
}

func TestUninstall(t *testing.T) {
	parallel(t, 70*time.Second)
	host := stack.NewStandalone(t, shared)
	host.Install(t)
	host.StartProvider(t)
	operator, w := host.Operator(t), host.Workspace(t)
	uninstall := func(user stack.Workspace, flags ...string) stack.Command {
		args := []string{"uninstall", "--kubeconfig", user.Kubeconfig, "--workspace", host.Home}
		return stack.Slipway(append(args, flags...)...)
	}
	w.CreateMinimal(t, "dev", "--power=Off")
	w.Apply(t, snapshotYAML("kept", "dev"))

	t.Log("it refuses while a Cluster exists, or if it cannot tell")
	uninstall(operator, "--unbind").Fails(t, "clusters still exist: delete dev in "+w.Path)
	uninstall(w).Fails(t, "forbidden")
	operator.Kubectl("delete", "apiexportendpointslice", v1alpha1.ExportName).Run(t)
	uninstall(operator, "--unbind").Fails(t, "dev in "+w.Path)
	host.InstallCommand(t).Run(t)

	t.Log("Snapshots and secrets go only with --unbind, and only once a provider has finalized them")
	w.Plugin("delete", "dev").Run(t)
	uninstall(operator).Fails(t, "still bound ("+w.Path+")", "secrets", "kept in "+w.Path)
	w.Wait(t, "jsonpath={.metadata.finalizers[0]}=slipway.dev/vault", "vault", "default")
	host.StopProvider(t)
	uninstall(operator, "--unbind", "--timeout=10s").Fails(t, "needs a provider to run")
	host.StartProvider(t)
	w.Wait(t, "delete", "apibinding", v1alpha1.ExportName)
	host.StopProvider(t)
	stack.Contains(t, uninstall(operator).Run(t), "Uninstalled slipway.dev from "+host.Home)

	const kinds = exportsV1alpha1 +
		",apiexportendpointslices,apiresourceschemas,workspacetypes,crds,clusterroles,clusterrolebindings,namespaces"
	assert.NotContains(t, operator.Kubectl("get", "-o", "name", kinds).Run(t), "slipway")
	stack.Contains(t, uninstall(operator).Run(t), "Nothing to uninstall")

	t.Log("it can be installed again")
	host.Install(t)
	host.Bind(t, w)
	stack.Contains(t, uninstall(operator, "--unbind").Run(t), "deleted APIBinding slipway.dev in "+w.Path,
		"Uninstalled")
}
