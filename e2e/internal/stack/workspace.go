package stack

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
)

// The types of workspace.
const (
	Bound   = "{path: 'root:slipway', name: slipway}"
	Unbound = "{path: root, name: universal}"
)

// Workspace is one user's way into a workspace.
type Workspace struct {
	Login
	Path string
}

// Admin returns kcp's admin, in a workspace.
func (in *Instance) Admin(t *testing.T, path string) Workspace {
	t.Helper()
	return Workspace{Login: Login{in, filepath.Join(in.Dir, "admin.kubeconfig")}}.In(t, path)
}

// Demo returns the user and the workspace that "up" makes.
func (in *Instance) Demo() Workspace {
	return Workspace{Login{in, filepath.Join(in.Dir, "user.kubeconfig")}, "root:demo"}
}

// In returns the same user in another workspace.
func (w Workspace) In(t *testing.T, path string) Workspace {
	t.Helper()
	return Workspace{w.Edited(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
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

// Workspace is KeptWorkspace, but deletes the workspace when the test has passed.
func (in *Instance) Workspace(t *testing.T, kind, owner string) Workspace {
	t.Helper()
	w, root := in.KeptWorkspace(t, kind, owner), in.Admin(t, "root")
	t.Cleanup(func() {
		if !t.Failed() {
			Must(t, root.Kubectl("delete", "workspace", w.Name(), "--wait=false", "--ignore-not-found").Try(context.Background()).Err())
		}
	})
	return w
}

// KeptWorkspace makes a workspace under root, and returns the user who is its admin.
func (in *Instance) KeptWorkspace(t *testing.T, kind, owner string) Workspace {
	t.Helper()
	root, name := in.Admin(t, "root"), "w"+strings.ToLower(rand.Text()[:8])
	root.Apply(t, fmt.Sprintf("{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: %s}, spec: {type: %s}}", name, kind))
	root.Await(t, "jsonpath={.status.phase}=Ready", "workspace", name)
	admin := root.In(t, "root:"+name)
	admin.Kubectl("create", "clusterrolebinding", "owner", "--clusterrole=cluster-admin", "--user="+owner).Run(t)
	w := admin.As(t, owner)
	Eventually(t, "the owner's rights", func() error { return w.Kubectl("get", "namespace", "default").Try(t.Context()).Err() })
	return w
}

// Cluster is a cluster's admin login, and its object as it was when it became Ready.
type Cluster struct {
	Login
	*v1alpha1.Cluster
}

// ID returns the cluster's id.
func (c Cluster) ID() string { return c.Status.ID }

// Create creates a Cluster with the plugin, and returns when it is Ready.
func (w Workspace) Create(t *testing.T, name string, flags ...string) Cluster {
	t.Helper()
	w.Kubectl(append([]string{"slipway", "create", name}, flags...)...).Run(t)
	return w.Open(t, name)
}

// Open fetches a Cluster's kubeconfig.
func (w Workspace) Open(t *testing.T, name string) Cluster {
	t.Helper()
	return Cluster{w.Instance.Login(t, []byte(w.Kubectl("slipway", "kubeconfig", name).Run(t))), w.Get(t, name)}
}

// Get reads a Cluster.
func (w Workspace) Get(t *testing.T, name string) *v1alpha1.Cluster {
	t.Helper()
	config := w.Config(t)
	config.Timeout = Patience
	connections, err := rest.HTTPClientFor(config)
	Must(t, err)
	defer utilnet.CloseIdleConnectionsFor(connections.Transport)
	client, err := discovery.NewDiscoveryClientForConfigAndClient(config, connections)
	Must(t, err)
	body, err := client.RESTClient().Get().AbsPath("/apis", v1alpha1.SchemeGroupVersion.String(), "clusters", name).DoRaw(t.Context())
	Must(t, Holds(err == nil, "get the Cluster %s: %v", name, err))
	var cluster v1alpha1.Cluster
	Must(t, json.Unmarshal(body, &cluster))
	return &cluster
}

// Patch merges a patch into a Cluster's spec.
func (w Workspace) Patch(t *testing.T, name, spec string) {
	t.Helper()
	w.Kubectl("patch", "cluster", name, "--type=merge", "-p", `{"spec":`+spec+`}`).Run(t)
}

// WriteStatus merges a patch into a Cluster's status, as a tenant can. kcp v0.26 takes
// "clusters/NAME/status" for the path of a workspace, so this names the resource by its identity.
func (w Workspace) WriteStatus(t *testing.T, name, status string) {
	t.Helper()
	identity := w.Kubectl("get", "apibindings", "-o", `jsonpath={.items[*].status.boundResources[?(@.resource=="clusters")].schema.identityHash}`).Run(t)
	Must(t, w.Client(t).RESTClient().Patch(types.MergePatchType).
		AbsPath("/apis/slipway.dev/v1alpha1", "clusters:"+identity, name, "status").
		Body([]byte(`{"status":`+status+`}`)).Do(t.Context()).Error())
}

// AwaitReason watches until a Cluster's condition has a reason, for its present spec, and returns
// that condition's message.
func (w Workspace) AwaitReason(t *testing.T, name, condition, reason string) string {
	t.Helper()
	var message string
	Eventually(t, condition+" to stay "+reason, func() error {
		w.Await(t, fmt.Sprintf(`jsonpath={.status.conditions[?(@.type=="%s")].reason}=%s`, condition, reason), "cluster", name)
		c := w.Get(t, name)
		found := cmp.Or(meta.FindStatusCondition(c.Status.Conditions, condition), &metav1.Condition{})
		message = found.Message
		isCurrent := found.ObservedGeneration == c.Generation || c.Status.ObservedGeneration == c.Generation
		return Holds(found.Reason == reason && isCurrent, "it is %s, for generation %d of %d", found.Reason, found.ObservedGeneration, c.Generation)
	})
	return message
}

// Manifest returns a Cluster with a spec in YAML's flow style.
func Manifest(name, spec string) string {
	return fmt.Sprintf("apiVersion: slipway.dev/v1alpha1\nkind: Cluster\nmetadata: {name: %q}\nspec: %s\n", name, spec)
}

// Virtual returns the workspace's user at a cluster's status.URL.
func (w Workspace) Virtual(t *testing.T, c Cluster) Login {
	t.Helper()
	return w.Edited(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		*server = clientcmdapi.Cluster{Server: c.Status.URL, CertificateAuthorityData: []byte(c.Status.URLCertificateAuthority)}
	})
}

// Mount returns the workspace's user in a cluster's child workspace.
func (w Workspace) Mount(t *testing.T, c Cluster) Login {
	t.Helper()
	return w.In(t, w.Path+":"+c.Name).Login
}

// Grant gives a user one of the sample roles.
func (w Workspace) Grant(t *testing.T, role string, subject ...string) (binding string) {
	t.Helper()
	w.Kubectl("apply", "-f", filepath.Join(Bin(""), "..", "config", "samples", "rbac", role+".yaml")).Run(t)
	binding = role + "-" + strings.ToLower(rand.Text()[:8])
	w.Kubectl(append([]string{"create", "clusterrolebinding", binding, "--clusterrole", "slipway-" + role}, subject...)...).Run(t)
	return binding
}
