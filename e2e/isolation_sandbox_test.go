//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestATenantReachesNothingOfAnother(t *testing.T) {
	parallel(t, 25*time.Second)
	alice, bob := shared.Workspace(t, stack.Bound, "alice"), shared.Workspace(t, stack.Bound, "bob")
	bob.CreateMinimal(t, "dev", "--wait=false")
	neighbour := alice.CreateMinimal(t, "dev")
	createConfigMap(t, neighbour, "precious")
	neighbourPID := shared.PID(t, "slot", neighbour.ID())
	bob.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	c := bob.Connect(t, "dev")
	inside := sandboxExec(t, c)

	t.Run("files", func(t *testing.T) {
		stack.Contains(t, inside("read", "/data/kine-ca.crt").Run(t), "CERTIFICATE")
		for _, path := range []string{
			filepath.Join(shared.ClusterDir(neighbour.ID()), "keys.json"),
			filepath.Join(shared.ClusterDir(neighbour.ID()), "data", "state.db"),
			filepath.Join(shared.ClusterDir(c.ID()), "keys.json"),
			filepath.Join(shared.Dir, "admin.kubeconfig"),
			fmt.Sprintf("/proc/%d/root/data/token", neighbourPID),
		} {
			require.FileExists(t, path)
			inside("read", path).Fails(t, "no such file")
		}
		inside("read", "/data/../../keys.json").Fails(t, "no such file")
		inside("write", "/data/new").Run(t)
		for _, path := range []string{"/new", "/proc/sys/user/max_user_namespaces"} {
			inside("write", path).Fails(t, "read-only file system")
		}
		assert.Regexp(t, ` /bin/k3s \S+ ro,`, readProc(t, shared.PID(t, "slot", c.ID()), "mounts"))
	})
	t.Run("disk", func(t *testing.T) {
		inside("fill", "/data/large").Fails(t, "no space left on device")
		assert.NoDirExists(t, filepath.Join(shared.ClusterDir(c.ID()), "slots"))
	})
	t.Run("resources", func(t *testing.T) { testClusterResources(t, c, neighbourPID) })
	t.Run("the host's loopback", func(t *testing.T) {
		l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer l.Close()
		inside("dial", "127.0.0.1:6444").Run(t)
		inside("dial", l.Addr().String()).Fails(t, "connection refused")
	})
	t.Run("kine", func(t *testing.T) {
		inside("kine", "/data/kine-client.crt", "/data/kine-client.key").Run(t)
		inside("kine").Fails(t, "certificate required")
		// The apiserver presents this certificate to a tenant's aggregated API.
		const proxyClient = "/data/k3s/server/tls/client-auth-proxy"
		inside("kine", proxyClient+".crt", proxyClient+".key").Fails(t, "unknown certificate authority")
	})
	t.Run("privilege", func(t *testing.T) { testSandboxPrivilege(t, c, neighbourPID) })
	t.Run("a forged status", func(t *testing.T) {
		testForgedStatus(t, bob, neighbour)
		requireConfigMap(t, neighbour.Login, "precious")
		assert.Equal(t, neighbourPID, shared.PID(t, "slot", neighbour.ID()))
		assert.Equal(t, v1alpha1.ClusterReady, alice.Get(t, "dev").Status.Phase)
	})
}

const noCapabilities = "0000000000000000"

func testSandboxPrivilege(t *testing.T, c stack.Cluster, neighbourPID int) {
	pids := shared.ClusterPIDs(t, c.ID())
	sandboxInit, k3s := pids[1], pids[2]
	for _, pid := range []int{sandboxInit, k3s} {
		for _, field := range []string{"CapEff", "CapPrm", "CapBnd"} {
			assert.Equal(t, noCapabilities, stack.ProcField(pid, field), "%s of %d", field, pid)
		}
		assert.Equal(t, "1", stack.ProcField(pid, "NoNewPrivs"))
		assert.Equal(t, "2", stack.ProcField(pid, "Seccomp"), "%d has no filter", pid)
		assert.NotEqual(t, "0", stack.ProcField(pid, "Uid"))
	}

	for _, kind := range []string{"user", "net", "mnt", "pid", "ipc", "uts"} {
		namespaces := sets.New[string]()
		for _, pid := range []int{os.Getpid(), k3s, neighbourPID} {
			namespace, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
			require.NoError(t, err)
			namespaces.Insert(namespace)
		}
		assert.Len(t, namespaces, 3, "a %s namespace is shared", kind)
	}
	assert.NotContains(t, readProc(t, k3s, "environ"), "PATH=", "k3s has the host's environment")
}

// testClusterResources checks the limits of a cluster, whose neighbour is in another workspace.
func testClusterResources(t *testing.T, c stack.Cluster, neighbourPID int) {
	pids := shared.ClusterPIDs(t, c.ID())
	keeper, k3s := pids[0], pids[2]
	score := func(pid int) int {
		adjustment, err := strconv.Atoi(strings.TrimSpace(readProc(t, pid, "oom_score_adj")))
		require.NoError(t, err)
		return adjustment
	}
	assert.Equal(t, 1000, score(k3s))
	assert.Equal(t, max(500, score(shared.PID(t, "provider", ""))), score(keeper))
	assert.Contains(t, readProc(t, k3s, "environ"), "GOMEMLIMIT=1536MiB")

	if strings.Contains(doctor(t, shared), "to get all limits") {
		return
	}
	cgroups := readProc(t, keeper, "cgroup")
	assert.Equal(t, cgroups, readProc(t, k3s, "cgroup"), "the keeper counts in its cluster's limits")
	assert.NotContains(t, readProc(t, shared.PID(t, "provider", ""), "cgroup"), "/slipway-")
	workspace := regexp.MustCompile(`/workspace-\w+/`)
	require.Regexp(t, workspace, cgroups)
	assert.NotContains(t, readProc(t, neighbourPID, "cgroup"), workspace.FindString(cgroups))
}

// testForgedStatus gives a Cluster the id of another tenant's cluster, and then deletes it.
func testForgedStatus(t *testing.T, w stack.Workspace, neighbour stack.Cluster) {
	id := w.CreateMinimal(t, "forged", "--power=Off").ID()

	// The schema accepts this time, and Go's parser does not.
	w.PatchStatus(t, "forged", `{"conditions":[{"type":"Ready","status":"False","reason":"Forged","message":"",
"lastTransitionTime":"2020-01-01t00:00:00z"}]}`)
	w.Wait(t, `jsonpath={.status.conditions[?(@.type=="Ready")].reason}=`+v1alpha1.ReasonPoweredOff, "cluster/forged")

	status := fmt.Sprintf(`{"id":%q,"tlsServerName":%q}`, neighbour.ID(), neighbour.Status.TLSServerName)
	w.PatchStatus(t, "forged", status)
	w.Kubectl("delete", "secret", "forged-kubeconfig").Run(t)
	w.Wait(t, "jsonpath={.status.id}="+id, "cluster", "forged")
	w.Wait(t, "create", "secret", "forged-kubeconfig")
	requireUnauthorized(t, withCertificateOf(t, neighbour, w.Connect(t, "forged")))

	// Freezing the provider ensures that the forged id is still there when the provider sees the deletion.
	thaw := stack.Freeze(t, shared.PID(t, "provider", ""))
	w.PatchStatus(t, "forged", status)
	w.Kubectl("delete", "cluster", "forged", "--wait=false").Run(t)
	thaw()
	w.Wait(t, "delete", "cluster", "forged")
	requireNothingLeft(t, shared, id)
}
