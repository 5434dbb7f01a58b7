//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// upgradeTest is a host that the released build has set up and filled, and what its user held then.
type upgradeTest struct {
	host    *stack.Standalone
	w       stack.Workspace
	c       stack.Cluster
	viewer  stack.Login
	revoked stack.Login
	account stack.Login
}

// TestUpgradeFromTheRelease follows the documented upgrade on an existing kcp, from a real build of the last release.
func TestUpgradeFromTheRelease(t *testing.T) {
	parallel(t, 70*time.Second)
	u := startRelease(t)
	host, oldKeeper := u.host, u.host.PID(t, "keeper", u.c.ID())
	oldSlot := host.PID(t, "slot", u.c.ID())
	require.Equal(t, host.Binary, executableOf(t, oldKeeper))

	host.Binary = ""
	host.Slipway("replace-keepers").Fails(t, "the provider runs another binary", "restart it first")
	load := stack.StartLoad(t, 2, 200*time.Millisecond, u.c.Login)
	host.InstallCommand(t).Run(t)
	host.RestartProvider(t)
	host.ReplaceFront(t)
	u.w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	u.w.WaitForUpToDate(t, "dev", v1alpha1.ReasonCurrent)
	load.Stop()
	u.c.Kubectl("delete", "configmaps", "counter-0", "counter-1").Run(t)

	t.Run("the old keeper goes on serving", func(t *testing.T) {
		u.w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
		u.requireIntact(t, "under-the-old-keeper")
		assert.Equal(t, oldKeeper, host.PID(t, "keeper", u.c.ID()))
		assert.Equal(t, oldSlot, host.PID(t, "slot", u.c.ID()))

		t.Log("and obeys the new provider")
		late := newCredential(t, u.w, "late", "dev", "role: view")
		requireAuthenticated(t, late)
		u.w.Kubectl("delete", "credential", "late").Run(t)
		requireUnauthorized(t, late)
	})
	t.Run("what the release stored counts toward the limits", func(t *testing.T) {
		for _, limit := range []v1alpha1.LimitName{
			v1alpha1.LimitClusters, v1alpha1.LimitSnapshots, v1alpha1.LimitCredentials, v1alpha1.LimitVaultSecrets,
		} {
			u.w.WaitForUsage(t, limit, 1, 1)
		}
	})
	t.Run("replace-keepers fails no request", u.testReplaceKeepers)
	t.Run("the old Snapshot opens", func(t *testing.T) {
		u.w.Plugin("clone", "golden", "twin", "--mount=false", "--secrets=false").Run(t)
		twin := u.w.Connect(t, "twin")
		waitForSecretValue(t, twin, "kept", "password", "hunter2")
		requireNoConfigMap(t, twin.Login, "since")
	})
}

// startRelease runs the released programs with today's components, and stores one of each thing that a user has.
func startRelease(t *testing.T) upgradeTest {
	t.Helper()
	release := os.Getenv("SLIPWAY_RELEASE")
	require.FileExists(t, filepath.Join(release, "slipway"), "run make e2e, which builds it and sets SLIPWAY_RELEASE")
	release, err := filepath.EvalSymlinks(release)
	require.NoError(t, err)

	host := stack.NewStandalone(t, shared)
	host.Binary = filepath.Join(release, "slipway")
	host.Env = []string{
		"SLIPWAY_K3S=" + component(t, "k3s"),
		"SLIPWAY_EXTERNAL_SECRETS=" + component(t, "external-secrets"),
		"SLIPWAY_VAULT=" + component(t, "vault"),
	}
	host.Install(t)
	host.StartFront(t)
	host.StartProvider(t)

	w := shared.NewWorkspace(t, stack.Unbound, "alice")
	oldPlugin := func(args ...string) string {
		t.Helper()
		return stack.Command{Path: filepath.Join(release, "kubectl-slipway"), Args: args, Env: w.Env()}.Run(t)
	}
	oldPlugin("bind", "--export-path", host.Home)
	oldPlugin("secret", "put", "app", "password=one")
	oldPlugin("create", "dev", "--mount=false", "--secrets-paths=app")
	c := stack.Cluster{Login: shared.Login(t, []byte(oldPlugin("kubeconfig", "dev"))), Cluster: w.Get(t, "dev")}
	c.Apply(t, secretYAML("kept", "password", "hunter2"))
	oldPlugin("snapshot", "dev", "golden")
	createConfigMap(t, c, "since")

	u := upgradeTest{host: host, w: w, c: c, account: serviceAccountLogin(t, c, "default")}
	u.viewer = newCredential(t, w, "viewer", "dev", "role: view")
	u.revoked = newCredential(t, w, "revoked", "dev", "role: view")
	w.Kubectl("delete", "credential", "revoked").Run(t)
	return u
}

func executableOf(t *testing.T, pid int) string {
	t.Helper()
	path, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	require.NoError(t, err)
	return path
}

// requireIntact checks all that the release stored, with the credentials that it issued. It syncs the vault's secret
// to a new Secret of the given name.
func (u upgradeTest) requireIntact(t *testing.T, secretName string) {
	t.Helper()
	require.Equal(t, u.c.ID(), u.w.Get(t, "dev").Status.ID)
	waitForSecretValue(t, u.c, "kept", "password", "hunter2")
	for _, login := range []stack.Login{u.c.Login, u.viewer, u.w.Virtual(t, u.c)} {
		requireConfigMap(t, login, "since")
	}
	requireAuthenticated(t, u.account)
	requireUnauthorized(t, u.revoked)

	require.Equal(t, "one", vaultPassword(t, u.w, "app"))
	u.c.Apply(t, stack.ExternalSecretYAML(secretName, "app", "1h"))
	waitForSecretValue(t, u.c, secretName, "password", "one")
}

func (u upgradeTest) testReplaceKeepers(t *testing.T) {
	host, c := u.host, u.c
	load := stack.StartLoad(t, 16, 200*time.Millisecond, c.Login, c.Login, u.w.Virtual(t, c))
	watch := watchNamespaces(t, c.Login)
	// A followed log has no end, and the old keeper must not wait for one.
	send(t, c.Config(t), http.MethodGet, v1alpha1.ControlPlaneLogPath+"?follow=true", "", nil)

	stack.Contains(t, host.Slipway("replace-keepers").Run(t), "replaced the keeper of dev")
	load.Stop()
	requireCleanEnd(t, watch)
	t.Logf("%d requests, of which the slowest took %s", load.Requests(), load.TakeMaxLatency())

	assert.Equal(t, executableOf(t, host.PID(t, "provider", "")), executableOf(t, host.PID(t, "keeper", c.ID())))
	assert.Equal(t, "Every keeper runs this binary.\n", host.Slipway("replace-keepers").Run(t))
	u.requireIntact(t, "under-the-new-keeper")
}

// scripts/record-fixtures.sh has made each folder, with a release of that format.
func TestAStateFolderOfEveryFormatOpens(t *testing.T) {
	parallel(t, 10*time.Second)
	var current struct{ Format int }
	stack.Eventually(t, "the shared host's file", func() error {
		content, err := os.ReadFile(filepath.Join(shared.Dir, "host.json"))
		return cmp.Or(err, json.Unmarshal(content, &current))
	})
	require.Positive(t, current.Format)
	for format := 1; format <= current.Format; format++ {
		t.Run(fmt.Sprint("format ", format), func(t *testing.T) { testStateFormat(t, format) })
	}
}

func testStateFormat(t *testing.T, format int) {
	host := stack.NewStandalone(t, shared)
	require.NoError(t, os.Mkdir(host.Dir, 0o700))
	archive := fmt.Sprintf("testdata/format%d.tar.gz", format)
	stack.Command{Path: "tar", Args: []string{"-x", "--no-same-owner", "-f", archive, "-C", host.Dir}}.Run(t)

	t.Log("marked as a newer format, it is refused and left untouched")
	hostFile, ownFormat := filepath.Join(host.Dir, "host.json"), fmt.Sprintf(`"format": %d,`, format)
	replaceInFile(t, hostFile, ownFormat, `"format": 99,`)
	listing := stack.Command{Path: "find", Args: []string{host.Dir, "-printf", "%p %s %T@\n"}}
	before := listing.Run(t)
	for _, args := range [][]string{
		{"up"}, {"up", "--detach"}, {"front", "--listen", host.Address}, {"vault", "reset"}, {"replace-keepers"},
		{"provider", "--kubeconfig", shared.Admin(t, "root").Kubeconfig},
	} {
		host.Slipway(args...).Fails(t, "format 99", "run a newer slipway")
	}
	require.Equal(t, before, listing.Run(t))
	replaceInFile(t, hostFile, `"format": 99,`, ownFormat)
	host.Slipway("up").Fails(t, "on another kcp")

	t.Log("its cluster wakes with its data, for the kubeconfig of that time")
	clusters := host.Status(t).Clusters
	require.Len(t, clusters, 1)
	// The fixture has no k3s binary, which is too large.
	require.NoError(t, os.Mkdir(filepath.Join(host.Dir, "k3s"), 0o700))
	replaceInFile(t, host.ClusterDir(clusters[0].ID)+"/cluster.json", `/var/lib/slipway/k3s/[^"]*`, component(t, "k3s"))
	host.StartFront(t)
	login := shared.Login(t, []byte(readFile(t, host.Dir, "dev.kubeconfig")))
	login = login.WithConfig(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		server.Server = "https://" + host.Address
	})
	assert.Equal(t, "hunter2", secretData(t, login, "kept", "password"))
}
