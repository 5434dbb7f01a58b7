//go:build e2e

package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/e2e/internal/stack"
)

// useTest has two workspaces with a cluster dev each. Only a's runs, and it has the ConfigMap "inside".
type useTest struct {
	a, b stack.Workspace
	// context is the name of the admin kubeconfig of a's cluster.
	context string
}

func TestUseAndKubeconfigFiles(t *testing.T) {
	parallel(t, 40*time.Second)
	u := useTest{a: shared.Workspace(t, stack.Bound, "alice"), b: shared.Workspace(t, stack.Bound, "alice")}
	dev := u.a.CreateMinimal(t, "dev")
	createConfigMap(t, dev, "inside")
	u.b.CreateMinimal(t, "dev", "--power=Off")
	u.context = "dev@" + u.a.Path + "/" + dev.ID()[:6]

	t.Run("the Secrets of two workspaces can be merged", u.testSecrets)
	t.Run("--file keeps what the file has", u.testFile)
	t.Run("there and back", u.testThereAndBack)
	t.Run("a list of files, and a context that moves", u.testListAndMovedContext)
	t.Run("with only a role", u.testWithOnlyARole)
	t.Run("with only Credentials", u.testWithOnlyCredentials)
	t.Run("delete removes the context", u.testDelete)
}

func loadKubeconfig(t *testing.T, path string) *clientcmdapi.Config {
	t.Helper()
	config, err := clientcmd.LoadFromFile(path)
	require.NoError(t, err)
	return config
}

func currentContext(t *testing.T, login stack.Login) string {
	t.Helper()
	return strings.TrimSpace(login.Kubectl("config", "current-context").Run(t))
}

func (u useTest) testSecrets(t *testing.T) {
	logins := []stack.Login{
		shared.Login(t, []byte(secretData(t, u.b.Login, "dev-kubeconfig", "kubeconfig"))),
		shared.Login(t, []byte(secretData(t, u.a.Login, "dev-kubeconfig", "kubeconfig"))),
		newCredential(t, u.a, "robot", "dev", "role: view"),
	}
	merged := logins[0].Kubectl("config", "view", "--flatten")
	merged.Env = append(merged.Env,
		"KUBECONFIG="+logins[0].Kubeconfig+":"+logins[1].Kubeconfig+":"+logins[2].Kubeconfig)
	all := shared.Login(t, []byte(merged.Run(t)))
	assert.Len(t, loadKubeconfig(t, all.Kubeconfig).AuthInfos, 3)
	stack.Contains(t, all.Kubectl("--context", u.context, "auth", "whoami").Run(t), "slipway:admin")
	stack.Contains(t, all.Kubectl("--context", u.context+"/credential:robot", "auth", "whoami").Run(t), "robot")
}

func (u useTest) testFile(t *testing.T) {
	target := stack.File(t, "target", "# mine\nkind: Config\nusers: [{name: me, user: {token: kept}}]\n")
	file := stack.Login{Instance: shared, Kubeconfig: filepath.Join(t.TempDir(), "dev.kubeconfig")}
	require.NoError(t, os.Symlink(target, file.Kubeconfig))

	u.b.Plugin("kubeconfig", "dev", "--file", file.Kubeconfig).Run(t)
	other := currentContext(t, file)
	for _, flag := range []string{"--role=admin", "--login", "--output=yaml", "--output=yaml"} {
		result := u.a.Plugin("kubeconfig", "dev", flag, "--file", file.Kubeconfig).Try(t.Context())
		require.NoError(t, result.Err())
		stack.Contains(t, result.Stderr, "logins, which whoever gets the file can use")
		requireConfigMap(t, file, "inside")
	}
	assert.ElementsMatch(t, []string{"me", other, u.context, u.context + "/admin", u.context + "/kcp:alice"},
		slices.Collect(maps.Keys(loadKubeconfig(t, target).AuthInfos)))
	content, err := os.ReadFile(target)
	require.NoError(t, err)
	stack.Contains(t, string(content), "# mine", "{token: kept}")
	file.Kubectl("slipway", "list").Fails(t, "not a kcp workspace")

	t.Log("a lesser role shares a file only with its like")
	viewers := filepath.Join(t.TempDir(), "viewers.kubeconfig")
	for _, w := range []stack.Workspace{u.a, u.b} {
		w.Plugin("kubeconfig", "dev", "--role=view", "--file", viewers).Run(t)
	}
	before := u.a.Kubectl("get", "credentials", "-o", "name").Run(t)
	u.a.Plugin("kubeconfig", "dev", "--role=view", "--file", target).Fails(t, "may allow more than the role view")

	t.Log("another kind of file is refused too, before a Credential is made")
	u.a.Plugin("kubeconfig", "dev", "--role=edit", "--file", stack.File(t, "values.yaml", "replicas: 3\n")).
		Fails(t, "values.yaml is not a kubeconfig")
	assert.Equal(t, before, u.a.Kubectl("get", "credentials", "-o", "name").Run(t))
}

func (u useTest) testThereAndBack(t *testing.T) {
	w := u.a.As(t, "alice")
	home := currentContext(t, w.Login)
	stack.Contains(t, w.Plugin("use", "dev").Run(t), u.context)
	requireConfigMap(t, w.Login, "inside")

	t.Log("the plugin still acts on the workspace")
	stack.Contains(t, w.Plugin("list", "-o", "name").Run(t), "/dev")
	stack.Contains(t, w.Plugin("logs", "dev").Run(t), "Starting k3s")
	stack.Contains(t, w.Plugin("__complete", "use", "").Run(t), "dev\n")
	w.Plugin("use", "missing").Fails(t, `no Cluster "missing"`)

	w.Kubectl("config", "set-context", "--current", "--namespace=kube-system").Run(t)
	w.Plugin("use", "-").Run(t)
	assert.Equal(t, home, currentContext(t, w.Login))
	w.Plugin("use", "dev").Run(t)
	assert.Equal(t, "kube-system", loadKubeconfig(t, w.Kubeconfig).Contexts[u.context].Namespace)

	t.Log("another workspace, and its cluster of the same name")
	w.Plugin("use", ":root:missing").Fails(t, "does not exist")
	w.Plugin("use", ":"+u.b.Path).Run(t)
	assert.EqualValues(t, "Off", w.Get(t, "dev").Spec.Power)
	stack.Contains(t, w.Plugin("use", "dev", "--login").Run(t), "dev@"+u.b.Path)
	stack.Contains(t, w.Plugin("list").Run(t), "Off")
	assert.NotContains(t, w.Plugin("list", "--context", u.context).Run(t), "Off")
}

func (u useTest) testListAndMovedContext(t *testing.T) {
	w := u.a.As(t, "alice")
	home, first := currentContext(t, w.Login), stack.File(t, "first", "")
	kubectl := func(args ...string) string {
		command := w.Kubectl(args...)
		command.Env = append(command.Env, "KUBECONFIG="+first+".missing:"+first+":"+w.Kubeconfig)
		return command.Run(t)
	}
	kubectl("slipway", "use", "dev")
	kubectl("get", "configmap", "inside")
	assert.Equal(t, u.context, loadKubeconfig(t, first).CurrentContext)
	assert.Len(t, loadKubeconfig(t, w.Kubeconfig).Contexts, 1)

	t.Log("the workspace's context is pointed elsewhere, as kubectl ws does")
	kubectl("config", "set-cluster", home, "--server", u.b.Config(t).Host)
	assert.NotContains(t, kubectl("slipway", "list"), "Off")
	kubectl("slipway", "use", "-")
	assert.Equal(t, "Auto", kubectl("get", "cluster", "dev", "-o", "jsonpath={.spec.power}"))
}

func (u useTest) testWithOnlyARole(t *testing.T) {
	u.a.Grant(t, "view", "--user=viewer")
	w := u.a.As(t, "viewer")
	w.Plugin("use", "dev").Retry(t, u.context+"/kcp:viewer")
	requireConfigMap(t, w.Login, "inside")
	w.Kubectl("delete", "configmap", "inside").Fails(t, `"kcp:viewer" cannot delete`)
	assert.Len(t, loadKubeconfig(t, w.Kubeconfig).AuthInfos, 1, "the token is not copied")
}

func (u useTest) testWithOnlyCredentials(t *testing.T) {
	grant := func(name, rule string) {
		u.a.Apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: `+name+`},
  rules: [{nonResourceURLs: [/], verbs: [access]}, {apiGroups: [slipway.dev], `+rule+`}]}`)
		u.a.Kubectl("create", "clusterrolebinding", name, "--clusterrole", name, "--user=member").Run(t)
	}
	w := u.a.As(t, "member")
	grant("lister", "resources: [clusters], verbs: [get, list, watch]")
	w.Plugin("use", "dev").RetryUntilStderr(t, "no way into cluster dev")
	assert.Len(t, loadKubeconfig(t, w.Kubeconfig).Contexts, 1)

	grant("issuer", "resources: [credentials], verbs: [get, list, watch, create]")
	w.Plugin("use", "dev").Retry(t, u.context+"/admin")
	requireConfigMap(t, w.Login, "inside")
	key := func() []byte { return w.Config(t).KeyData }
	issued := key()
	w.Plugin("use", "dev").Run(t)
	assert.Equal(t, issued, key(), "a valid Credential is used again")

	u.a.Kubectl("delete", "credentials", "--all").Run(t)
	w.Plugin("use", "dev").Run(t)
	assert.NotEqual(t, issued, key())
	requireConfigMap(t, w.Login, "inside")

	t.Log("kubeconfig needs no Secret either")
	requireConfigMap(t, shared.Login(t, []byte(w.Plugin("kubeconfig", "dev").Run(t))), "inside")
}

func (u useTest) testDelete(t *testing.T) {
	w := u.b.As(t, "alice")
	home := currentContext(t, w.Login)
	for _, args := range [][]string{{":" + u.a.Path}, {"dev"}, {":" + u.b.Path}, {"dev", "--login"}, {"dev"}} {
		w.Plugin(append([]string{"use"}, args...)...).Run(t)
	}
	w.Plugin("delete", "dev").Run(t)
	left := loadKubeconfig(t, w.Kubeconfig)
	assert.Equal(t, home, left.CurrentContext)
	assert.ElementsMatch(t, []string{home, u.context}, slices.Collect(maps.Keys(left.AuthInfos)))
	assert.Len(t, left.Contexts, 3, "both workspaces, and the other dev")
	assert.Len(t, left.Clusters, 3)
}
