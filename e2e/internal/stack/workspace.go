package stack

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
)

// WorkspaceType is a reference to a kcp WorkspaceType, in YAML's flow style.
type WorkspaceType string

const (
	// Bound is the type of a workspace that is bound to the instance's export from the start.
	Bound WorkspaceType = "{path: 'root:slipway', name: slipway}"
	// Unbound is the type of a plain workspace.
	Unbound WorkspaceType = "{path: root, name: universal}"
)

// Workspace is one user's login to a workspace.
type Workspace struct {
	Login
	Path string
}

// Admin returns kcp's admin in a workspace.
func (in *Instance) Admin(t *testing.T, path string) Workspace {
	t.Helper()
	return Workspace{Login: Login{in, filepath.Join(in.Dir, "admin.kubeconfig")}}.In(t, path)
}

// Demo returns the user and the workspace that "up" creates.
func (in *Instance) Demo() Workspace {
	return Workspace{Login{in, filepath.Join(in.Dir, "user.kubeconfig")}, "root:demo"}
}

// Workspace is NewWorkspace, and also switches off the workspace's Clusters when the test ends. Deleting the workspace
// would stop them too, but costs kcp a second of processor time.
func (in *Instance) Workspace(t *testing.T, kind WorkspaceType, owner string) Workspace {
	t.Helper()
	w := in.NewWorkspace(t, kind, owner)
	t.Cleanup(func() {
		// Errors are ignored, because the test may have deleted or unbound the workspace.
		var clusters v1alpha1.ClusterList
		_ = w.GetJSON(t, clustersPath, &clusters)
		for _, cluster := range clusters.Items {
			_ = w.mergePatch(t, clustersPath+"/"+cluster.Name, `{"spec":{"power":"Off"}}`)
		}
	})
	return w
}

// NewWorkspace creates a workspace under root, and returns its owner, who is an admin there.
func (in *Instance) NewWorkspace(t *testing.T, kind WorkspaceType, owner string) Workspace {
	t.Helper()
	return in.NewChildWorkspace(t, "root", "w"+strings.ToLower(rand.Text()[:8]), kind, owner)
}

// NewChildWorkspace is NewWorkspace with a given parent and name.
func (in *Instance) NewChildWorkspace(t *testing.T, parent, name string, kind WorkspaceType, owner string) Workspace {
	t.Helper()
	in.Admin(t, parent).CreateChild(t, name, kind)
	admin := in.Admin(t, parent+":"+name)
	admin.Apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: owner},
  roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: `+owner+`}]}`)

	w := admin.As(t, owner)
	Eventually(t, "the owner's rights", func() error { return w.GetJSON(t, "/api/v1/namespaces/default", nil) })
	if kind == Bound {
		Eventually(t, "the binding", func() error { return w.GetJSON(t, clustersPath, nil) })
	}
	return w
}

// CreateChild creates a child workspace, waits until it is Ready, and returns the same user in it.
func (w Workspace) CreateChild(t *testing.T, name string, kind WorkspaceType) Workspace {
	t.Helper()
	w.Apply(t, fmt.Sprintf(
		"{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: %s}, spec: {type: %s}}", name, kind))

	type workspace struct{ Status struct{ Phase string } }
	watchUntil(t, w.Login, "/apis/tenancy.kcp.io/v1alpha1/workspaces", name, func(child *workspace) error {
		return Expect(child.Status.Phase == "Ready", "it is %s", child.Status.Phase)
	})
	return w.In(t, w.Path+":"+name)
}

// In returns the same user in another workspace.
func (w Workspace) In(t *testing.T, path string) Workspace {
	t.Helper()
	return Workspace{w.WithConfig(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		base, _, _ := strings.Cut(server.Server, "/clusters/")
		server.Server = base + "/clusters/" + path
	}), path}
}

// As returns one of Users in the same workspace.
func (w Workspace) As(t *testing.T, user string) Workspace {
	t.Helper()
	return Workspace{w.WithToken(t, w.Instance.Token(user)), w.Path}
}

// Name returns the last part of the workspace's path.
func (w Workspace) Name() string { return w.Path[strings.LastIndex(w.Path, ":")+1:] }

// Plugin returns a command line of "kubectl slipway".
func (w Workspace) Plugin(args ...string) Command {
	return w.Kubectl(append([]string{"slipway"}, args...)...)
}

// Grant gives a subject one of the sample roles, and returns the name of the new ClusterRoleBinding.
func (w Workspace) Grant(t *testing.T, role string, subject ...string) (binding string) {
	t.Helper()
	sample, err := os.ReadFile(Bin("../config/samples/rbac/" + role + ".yaml"))
	require.NoError(t, err)
	w.Apply(t, string(sample))

	binding = role + "-" + strings.ToLower(rand.Text()[:8])
	args := []string{"create", "clusterrolebinding", binding, "--clusterrole", "slipway-" + role}
	w.Kubectl(append(args, subject...)...).Run(t)
	return binding
}
