//go:build e2e

package e2e

import (
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/e2e/internal/stack"
)

// TestUsers has an instance of its own, because removing a user restarts kcp.
func TestUsers(t *testing.T) {
	parallel(t, 90*time.Second)
	in := stack.Start(t)
	demo := in.Demo().In(t, "root:demo")
	dev := demo.CreateMinimal(t, "dev")
	processes, kcp := in.ClusterPIDs(t, dev.ID()), in.PID(t, "kcp", "")
	add := func(name string, flags ...string) (_ stack.Workspace, stderr string) {
		file := filepath.Join(t.TempDir(), "kubeconfig")
		result := in.Slipway(append([]string{"user", "add", name, "--file", file}, flags...)...).Try(t.Context())
		require.NoError(t, result.Err())
		return stack.Workspace{Login: stack.Login{Instance: in, Kubeconfig: file}, Path: demo.Path}, result.Stderr
	}

	t.Log("new users can work at once, and nothing restarts")
	const annName = `O'Neil, "Ann"`
	ann, _ := add(annName, "--role=edit,secrets-read", "--group=a team")
	stack.Contains(t, ann.Kubectl("auth", "whoami").Run(t), annName, "a team")
	ann.Plugin("use", "dev").Run(t)
	ann.Kubectl("create", "configmap", "anns").Run(t)
	developer, _ := add("dora")
	developer.Kubectl("auth", "can-i", "create", "clusters.slipway.dev").Run(t)
	demo.Kubectl("get", "serviceaccount", "slipway-reviewer").Run(t)
	nobody, hint := add("nina", "--role=none")
	stack.Contains(t, hint, "kubectl create clusterrolebinding")
	nobody.Plugin("list").Fails(t, "lack permission")
	assert.Equal(t, kcp, in.PID(t, "kcp", ""))

	t.Log("a refused user is not added")
	refuse := func(want string, args ...string) {
		in.Slipway(append([]string{"user", "add", "--file=-"}, args...)...).Fails(t, want)
	}
	refuse("exists", "alice")
	refuse("reserves", "system:kube-scheduler")
	refuse("does not exist", "refused", "--workspace=root:missing")
	refuse("not bound", "refused", "--workspace=root")
	refuse("not a kubeconfig", "refused", "--file", stack.File(t, "notes", "notes"))
	list := in.Slipway("user", "list").Run(t)
	stack.Contains(t, list, annName, "a team", "dora", "alice-team")
	assert.NotContains(t, list, "refused")
	assert.NotContains(t, list, in.Token("alice"))

	t.Log("removing a user ends their logins and their watches, and no cluster restarts")
	demo.Grant(t, "view", "--user="+annName)
	watches := []*http.Response{watchNamespaces(t, ann.Login)}
	ann.Plugin("use", "-").Run(t)
	watches = append(watches, send(t, ann.Config(t), http.MethodGet, stack.APIPath+"/clusters?watch=true", "", nil))
	const watchLater = configMapsPath + "?watch=true&fieldSelector=metadata.name=later"
	demo.Kubectl("create", "role", "read", "--verb=get", "--resource=secrets", "--resource-name=dev-kubeconfig").Run(t)
	demo.Kubectl("create", "rolebinding", "read", "--role=read", "--group=a team").Run(t)
	watches = append(watches, watchNamespaces(t, dev.Login))
	others := issuedLogin(t, demo, "dev", "admin")
	kept := send(t, others.Config(t), http.MethodGet, watchLater, "", nil)
	removal := in.Slipway("user", "remove", annName).Try(t.Context())
	require.NoError(t, removal.Err())
	stack.Contains(t, removal.Stderr, "slipway-edit:", "still name them", `"slipway-view"`, "renew secret/default/dev")
	requireUnauthorized(t, dev.Login)
	requireUnauthorized(t, ann.Login)
	for _, watch := range watches {
		requireEndsWithin(t, watch, 10*time.Second)
	}
	others.Kubectl("create", "configmap", "later").Run(t)
	stack.Contains(t, readLine(t, kept.Body), "later")
	assert.Equal(t, processes, in.ClusterPIDs(t, dev.ID()))
	stack.Contains(t, developer.Plugin("list").Run(t), "dev")

	t.Log("the name is reused only on request, and then with a list of what it inherits")
	refuse("--reuse-name", annName)
	successor, warning := add(annName, "--role=none", "--reuse-name")
	stack.Contains(t, warning, `"slipway-view"`)
	successor.Plugin("use", "dev").Run(t)
	successor.Kubectl("delete", "configmap", "anns").Fails(t, "cannot delete")
	requireUnauthorized(t, ann.Login)

	t.Log("a restart keeps the users, and what was added to user.kubeconfig")
	in.Demo().Plugin("use", "dev").Run(t)
	require.NoError(t, in.Down())
	refuse("run slipway up first", "late")
	in.Slipway("user", "remove", "alice").Run(t)
	require.NoError(t, in.Up())
	stack.Contains(t, currentContext(t, in.Demo().Login), "dev@root:demo")
	stack.Contains(t, in.Demo().Plugin("list").Run(t), "dev")
	stack.Contains(t, developer.Plugin("list").Run(t), "dev")
	requireUnauthorized(t, demo.As(t, "alice").Login)
}
