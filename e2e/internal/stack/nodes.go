package stack

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Image is the tests' container image, which is in no registry. It runs e2e/internal/workload.
const Image = "example.test/workload:1"

// RequireRoot skips a test that runs nodes or hosts, unless the user is root.
func RequireRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("local nodes and network namespaces need root")
	}
}

// LocalClass returns an entry for WriteClasses whose nodes reach nothing outside this machine.
func LocalClass(name, more string) string {
	return fmt.Sprintf("{name: %s, driver: local, offline: true, cpu: 1, memory: 1Gi, maxMachines: 8, %s}", name, more)
}

// WriteClasses writes a file of node classes into a folder, and returns its path.
func WriteClasses(t *testing.T, dir string, entries ...string) string {
	t.Helper()
	path := filepath.Join(dir, "classes.yaml")
	require.NoError(t, os.WriteFile(path, []byte("classes:\n  - "+strings.Join(entries, "\n  - ")+"\n"), 0o600))
	return path
}

// ImageArchive builds Image, as docker save would write it.
func ImageArchive(t *testing.T) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "image.tar")
	// The flags are those of the components' builds, so that the standard library is already compiled.
	Command{Path: "go", Env: []string{"CGO_ENABLED=0"}, Args: []string{
		"build", "-trimpath", "-gcflags=all=-dwarf=false", "-ldflags=-s -w", "-o", path,
		"slipway.dev/slipway/e2e/internal/workload",
	}}.Run(t)
	program, err := os.ReadFile(path)
	require.NoError(t, err)
	type file struct {
		name    string
		content []byte
	}
	pack := func(files ...file) []byte {
		var out bytes.Buffer
		w := tar.NewWriter(&out)
		for _, f := range files {
			header := &tar.Header{Name: f.name, Mode: 0o755, Size: int64(len(f.content))}
			if f.content == nil {
				header.Typeflag, header.Linkname = tar.TypeSymlink, "workload"
			}
			require.NoError(t, w.WriteHeader(header))
			_, err := w.Write(f.content)
			require.NoError(t, err)
		}
		require.NoError(t, w.Close())
		return out.Bytes()
	}
	layer := pack(file{"bin/workload", program}, file{"bin/tar", nil})
	config := fmt.Appendf(nil, `{"architecture":%q,"os":"linux",
"config":{"Entrypoint":["workload"],"Env":["PATH=/bin"]},
"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, Image)
	archive := pack(file{"layer.tar", layer}, file{"config.json", config}, file{"manifest.json", manifest})
	require.NoError(t, os.WriteFile(path, archive, 0o600))
	return path
}

// PoolYAML returns a NodePool with the rest of a spec in YAML's flow style.
func PoolYAML(name, cluster, class, more string) string {
	return fmt.Sprintf(`{apiVersion: slipway.dev/v1alpha1, kind: NodePool, metadata: {name: %s},
  spec: {clusterName: %s, class: %s, %s}}`, name, cluster, class, more)
}

// DeploymentYAML returns a Deployment of Image, with more fields for its container and for its pods.
func DeploymentYAML(name, container, pod string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, image: %[2]q, %[3]s}], %[4]s}
`, name, Image, container, pod)
}

// WaitForPod returns the one pod of a Deployment, once the pod is ready.
func (c Cluster) WaitForPod(t *testing.T, app string) *corev1.Pod {
	t.Helper()
	var pod *corev1.Pod
	pods := c.Client(t).CoreV1().Pods("default")
	Eventually(t, "a pod of "+app, func() error {
		list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
		if err != nil {
			return err
		}
		if len(list.Items) != 1 {
			return fmt.Errorf("there are %d pods", len(list.Items))
		}
		pod = &list.Items[0]
		running := pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning
		return Expect(running && pod.Status.ContainerStatuses[0].Ready, "it is %v", pod.Status)
	})
	return pod
}

// Claims lists the workspace's NodeClaims.
func (w Workspace) Claims(t *testing.T) []v1alpha1.NodeClaim {
	t.Helper()
	var list v1alpha1.NodeClaimList
	require.NoError(t, w.GetJSON(t, APIPath+"/nodeclaims", &list))
	return list.Items
}

// WaitForPool waits until a NodePool's condition has a reason, and a message that contains text.
func (w Workspace) WaitForPool(t *testing.T, name, reason, text string) {
	t.Helper()
	watchUntil(t, w.Login, APIPath+"/nodepools", name, func(pool *v1alpha1.NodePool) error {
		conditions := pool.Status.Conditions
		if len(conditions) == 0 || conditions[0].Reason != reason {
			return fmt.Errorf("want the reason %s in %v", reason, conditions)
		}
		return expectSubstrings(conditions[0].Message, []string{text})
	})
}

// LocalNode returns a command line of "slipway local-node" for a machine that is in no pool.
func (in *Instance) LocalNode(verb, name string) Command {
	return Slipway("local-node", "--offline", "--state-dir", in.Dir, verb, fmt.Sprintf(`{"name":%q}`, name))
}
