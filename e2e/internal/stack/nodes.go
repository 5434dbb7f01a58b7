package stack

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Image is in no registry. It runs e2e/internal/workload.
const Image = "example.test/workload:1"

// NeedRoot skips a test that runs nodes or hosts, for any other user. For root, a missing program fails it.
func NeedRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("local nodes and network namespaces need root")
	}
}

// LocalClass is an entry for Classes whose nodes reach nothing outside this machine.
func LocalClass(name, more string) string {
	return fmt.Sprintf("{name: %s, driver: local, offline: true, cpu: 1, memory: 1Gi, maxMachines: 8, %s}", name, more)
}

// Classes writes a file of node classes into a folder.
func Classes(dir string, entries ...string) (path string, err error) {
	path = filepath.Join(dir, "classes.yaml")
	return path, os.WriteFile(path, []byte("classes:\n  - "+strings.Join(entries, "\n  - ")+"\n"), 0o600)
}

// ImageArchive builds Image, as docker save would write it.
func ImageArchive(t *testing.T) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "image.tar")
	// With the components' flags, so that the standard library is already compiled.
	Command{Path: "go", Env: []string{"CGO_ENABLED=0"}, Args: []string{
		"build", "-trimpath", "-gcflags=all=-dwarf=false", "-ldflags=-s -w", "-o", path, "slipway.dev/slipway/e2e/internal/workload",
	}}.Run(t)
	program, err := os.ReadFile(path)
	Must(t, err)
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
			Must(t, w.WriteHeader(header))
			_, err := w.Write(f.content)
			Must(t, err)
		}
		Must(t, w.Close())
		return out.Bytes()
	}
	layer := pack(file{"bin/workload", program}, file{"bin/tar", nil})
	Must(t, os.WriteFile(path, pack(
		file{"layer.tar", layer},
		file{"config.json", fmt.Appendf(nil, `{"architecture":%q,"os":"linux","config":{"Entrypoint":["workload"],"Env":["PATH=/bin"]},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`,
			runtime.GOARCH, sha256.Sum256(layer))},
		file{"manifest.json", fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, Image)},
	), 0o600))
	return path
}

// Pool returns a NodePool with the rest of a spec in YAML's flow style.
func Pool(name, cluster, class, more string) string {
	return fmt.Sprintf("{apiVersion: slipway.dev/v1alpha1, kind: NodePool, metadata: {name: %s}, spec: {clusterName: %s, class: %s, %s}}", name, cluster, class, more)
}

// Deployment returns one of Image, with more fields for its container and for its pods.
func Deployment(name, container, pod string) string {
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

// AwaitPod returns the one pod of a Deployment, once that is ready.
func (c Cluster) AwaitPod(t *testing.T, app string) *corev1.Pod {
	t.Helper()
	var pod *corev1.Pod
	pods := c.Client(t).CoreV1().Pods("default")
	Eventually(t, "a pod of "+app, func() error {
		list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
		if err != nil || len(list.Items) != 1 {
			return fmt.Errorf("there is not just one (%w)", err)
		}
		pod = &list.Items[0]
		return Holds(pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning && pod.Status.ContainerStatuses[0].Ready, "it is %v", pod.Status)
	})
	return pod
}

// Claims lists the workspace's NodeClaims.
func (w Workspace) Claims(t *testing.T) []v1alpha1.NodeClaim {
	t.Helper()
	var list v1alpha1.NodeClaimList
	Must(t, json.Unmarshal([]byte(w.Kubectl("get", "nodeclaims", "-o", "json").Run(t)), &list))
	return list.Items
}

// AwaitPool waits until a NodePool's condition has a reason, and a message that holds text.
func (w Workspace) AwaitPool(t *testing.T, name, reason, text string) {
	t.Helper()
	Eventually(t, "the pool to be "+reason, func() error {
		now := w.Kubectl("get", "nodepool", name, "-o", "jsonpath={.status.conditions[0].reason}: {.status.conditions[0].message}").Run(t)
		return Holds(strings.HasPrefix(now, reason+":") && strings.Contains(now, text), "it is %s", now)
	})
}

// LocalNode returns a command of "slipway local-node" about a machine of no pool.
func (in *Instance) LocalNode(verb, name string) Command {
	return Slipway("local-node", "--offline", "--state-dir", in.Dir, verb, fmt.Sprintf(`{"name":%q}`, name))
}
