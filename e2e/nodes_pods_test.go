//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// hostSettings returns the settings of this machine that a kubelet would change.
func hostSettings(t *testing.T) (settings []string) {
	t.Helper()
	for _, name := range []string{
		"vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys",
		"net/ipv4/ip_forward", "net/netfilter/nf_conntrack_max",
	} {
		value, _ := os.ReadFile("/proc/sys/" + name)
		settings = append(settings, name+"="+string(value))
	}
	links, err := net.Interfaces()
	require.NoError(t, err)
	return append(settings, fmt.Sprint(links))
}

// podsTest is a cluster with a pool of local nodes, one of which runs the pod web.
type podsTest struct {
	in  *stack.Instance
	w   stack.Workspace
	c   stack.Cluster
	web *corev1.Pod
	// webCertificate verifies the webhook that web serves.
	webCertificate []byte
}

func TestNodesFollowThePods(t *testing.T) {
	parallel(t, 230*time.Second)
	settings := hostSettings(t)
	in := startWithLocalNodes(t)
	p := &podsTest{in: in, w: in.Demo()}
	p.createPool(t)
	p.startWeb(t)
	w, c := p.w, p.c

	t.Run("a pod reaches the vault's secret, on a node as the pool asks", func(t *testing.T) {
		stack.Contains(t, p.inPod(p.web, "cat", "/db/password").Run(t), "hunter2")
		stack.Contains(t, c.Kubectl("get", "node", p.web.Spec.NodeName, "-o", "yaml").Run(t),
			"providerID: slipway://small/", "topology.kubernetes.io/zone: b", "topology.kubernetes.io/region: here",
			"node-role.kubernetes.io/worker", `pods: "20"`, "type: InternalIP")
	})
	routes := routesTo(t, w, c)
	routes["direct, with no server name"] = withoutServerName(t, c.Login)
	for route, login := range routes {
		t.Run("logs, exec, port-forward and cp, "+route, func(t *testing.T) { testPodStreams(t, login, p.web.Name) })
	}
	t.Run("the direct routes carry those while kcp is down", func(t *testing.T) {
		thaw := stack.Freeze(t, in.PID(t, "kcp", ""))
		defer thaw()
		testPodStreams(t, c.Login, p.web.Name)
		testPodStreams(t, withoutServerName(t, c.Login), p.web.Name)
	})
	t.Run("a pod that can never fit brings no machine", func(t *testing.T) {
		c.Apply(t, stack.DeploymentYAML("huge", "resources: {requests: {memory: 2Gi}}", ""))
		events := c.Kubectl("get", "events", "--field-selector=reason=NoPoolFits")
		events.Retry(t, "the pod requests 2Gi of memory, and a node has 1Gi")
		claims := w.Claims(t)
		require.Len(t, claims, 1)
		assert.Equal(t, v1alpha1.ClaimReady, claims[0].Status.Phase)
	})
	t.Run("a pod reaches a Service on another node, and the apiserver a webhook", p.testNetwork)
	t.Run("a pod's calls go on across a roll and a crash of the front", p.testCallsContinue)
	t.Run("the node port gives an admin neither a tunnel nor the keys", p.testNodePort)
	t.Run("without pods the nodes go, and the cluster sleeps", func(t *testing.T) {
		p.testScaleToZero(t)
		assert.Equal(t, settings, hostSettings(t))
	})
}

func (p *podsTest) createPool(t *testing.T) {
	w := p.w
	p.c = w.Create(t, "dev")
	assert.Empty(t, p.c.Status.NodeEndpoint, "a cluster with no pool has a node port")
	stack.Contains(t, w.Plugin("catalog").Run(t), "small", "1Gi", "a, b")

	w.Apply(t, stack.PoolYAML("work", "dev", "small",
		"zone: b, scaleDownAfter: 3s, labels: {node-role.kubernetes.io/worker: ''}, kubelet: {maxPods: 20}"))
	stack.Contains(t, w.Plugin("load", "dev", stack.ImageArchive(t)).Run(t), stack.Image)
	w.Wait(t, "condition=Ready", "nodepool", "work")
	w.Wait(t, "condition=AddonsReady", "cluster", "dev")
	assert.NotEqual(t, p.c.Status.ActiveSlot, w.Get(t, "dev").Status.ActiveSlot, "gaining a node port must be a roll")
	assert.Empty(t, w.Claims(t), "the add-ons must bring no machine")
}

// startWeb goes from zero nodes to a pod that reaches the API.
func (p *podsTest) startWeb(t *testing.T) {
	p.w.Secret("put", "db", "password=hunter2").Run(t)
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("web.default.svc", nil, nil)
	require.NoError(t, err)
	container := fmt.Sprintf(
		"volumeMounts: [{name: db, mountPath: /db}], env: [{name: CERT, value: %q}, {name: KEY, value: %q}]", certPEM,
		keyPEM)
	p.c.Apply(t, stack.ExternalSecretYAML("db", "db", "1h"),
		stack.DeploymentYAML("web", container, "volumes: [{name: db, secret: {secretName: db}}]"))

	p.web, p.webCertificate = p.c.WaitForPod(t, "web"), certPEM
	p.inPod(p.web, "api").Retry(t)
}

// startCaller returns a pod on another node than web's, which calls the API all the time.
func (p *podsTest) startCaller(t *testing.T) *corev1.Pod {
	t.Helper()
	p.c.Apply(t, stack.DeploymentYAML("caller", "args: [poll]", `affinity: {podAntiAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: [
        {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}`))
	return p.c.WaitForPod(t, "caller")
}

func (p *podsTest) inPod(pod *corev1.Pod, args ...string) stack.Command {
	return p.c.Kubectl(append([]string{"exec", pod.Name, "--", "workload"}, args...)...)
}

func testPodStreams(t *testing.T, login stack.Login, pod string) {
	stack.Contains(t, login.Kubectl("logs", pod).Run(t), "serving as "+pod)

	copied := filepath.Join(t.TempDir(), "copied")
	login.Kubectl("cp", stack.File(t, "sent", t.Name()), pod+":/copy").Run(t)
	assert.Equal(t, t.Name(), login.Kubectl("exec", pod, "--", "workload", "cat", "/copy").Run(t))
	login.Kubectl("cp", pod+":/copy", copied).Run(t)
	assert.Equal(t, t.Name(), readFile(t, copied))

	forward := login.Kubectl("port-forward", pod, "--address=127.0.0.1", ":8080").Cmd(t.Context())
	out, err := forward.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, forward.Start())
	t.Cleanup(func() { _ = forward.Wait() })
	var address string
	_, err = fmt.Sscanf(readLine(t, out), "Forwarding from %s", &address)
	require.NoError(t, err)
	_, body := get(t, &rest.Config{Host: "http://" + address}, "/")
	stack.Contains(t, body, "hello from "+pod)
}

func (p *podsTest) testNetwork(t *testing.T) {
	c := p.c
	c.Kubectl("create", "service", "clusterip", "web", "--tcp=80:8080", "--tcp=443:8443").Run(t)
	caller := p.startCaller(t)
	require.NotEqual(t, p.web.Spec.NodeName, caller.Spec.NodeName)
	service := jsonPath(t, c.Login, "{.spec.clusterIP}", "service/web")
	p.inPod(caller, "get", "http://"+service).Retry(t, "hello from "+p.web.Name)

	c.Apply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: web}
webhooks:
  - name: web.example.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {caBundle: %s, service: {namespace: default, name: web}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [podtemplates]}]
`, base64.StdEncoding.EncodeToString(p.webCertificate)))
	const template = `{apiVersion: v1, kind: PodTemplate, metadata: {name: t},
  template: {spec: {containers: [{name: c, image: i}]}}}`
	c.Kubectl("create", "--dry-run=server", "-f", "-").WithStdin(template).RetryUntilStderr(t, "refused by "+p.web.Name)
}

func (p *podsTest) testCallsContinue(t *testing.T) {
	caller := p.startCaller(t)
	logs := p.c.Kubectl("logs", caller.Name)
	logs.Retry(t, "ok ")
	earlierLog, slot := logs.Run(t), p.w.Get(t, "dev").Status.ActiveSlot

	p.w.Patch(t, "dev", `{"restartedAt":"now"}`)
	p.w.Wait(t, "jsonpath={.status.activeSlot}="+otherSlot[slot], "cluster", "dev")
	switched := time.Now()
	p.inPod(p.web, "api").Retry(t)
	assert.Less(t, time.Since(switched), 30*time.Second, "the agents must dial the new slot at once")
	p.w.WaitForUpToDate(t, "dev", v1alpha1.ReasonCurrent)

	stack.Kill(t, p.in.PID(t, "front", ""))
	goal := strings.Count(logs.Run(t), "\n") + 20
	stack.Eventually(t, "more calls", func() error {
		return stack.Expect(strings.Count(logs.Run(t), "\n") > goal, "there are too few")
	})

	assert.NotContains(t, logs.Run(t)[len(earlierLog):], "failed")
	current := p.c.WaitForPod(t, "caller")
	assert.Equal(t, caller.UID, current.UID)
	assert.Zero(t, current.Status.ContainerStatuses[0].RestartCount)
}

func (p *podsTest) testNodePort(t *testing.T) {
	w, c := p.w, p.c
	c.Apply(t, objectYAML("ServiceAccount", "root"))
	c.Kubectl("create", "clusterrolebinding", "root", "--clusterrole=cluster-admin",
		"--serviceaccount=default:root").Run(t)
	account, admin, master := nodePortConfig(t, w, c), nodePortConfig(t, w, c), nodePortConfig(t, w, c)
	account.BearerToken = newToken(t, c.Login, "root")
	admin.CertData, admin.KeyData = c.Config(t).CertData, c.Config(t).KeyData
	// k3s's own admin, in the group system:masters, is the most that anyone could hold.
	slot := fmt.Sprintf("/proc/%d/root/data", p.in.PID(t, "slot", c.ID()))
	master.CertFile, master.KeyFile = slot+"/k3s/server/tls/client-admin.crt", slot+"/k3s/server/tls/client-admin.key"

	assertStatus(t, http.StatusOK, account, "/api/v1/secrets")
	assertStatus(t, http.StatusOK, master, "/api/v1/secrets")
	for _, config := range []*rest.Config{account, admin, master} {
		code, body := request(t, config, http.MethodConnect, "", "", nil)
		assert.Equal(t, http.StatusMethodNotAllowed, code, body)
		for _, path := range []string{
			"server-bootstrap", "token", "encrypt/status", "cert/cacerts", "config/../server-bootstrap",
			"%73erver-bootstrap",
		} {
			assertStatus(t, http.StatusForbidden, config, "/v1-k3s/"+path)
		}
	}
}

func (p *podsTest) testScaleToZero(t *testing.T) {
	w, c := p.w, p.c
	port := strings.TrimPrefix(nodePortConfig(t, w, c).Host, "https://")
	machines := strings.Fields(jsonPath(t, c.Login, "{.items[*].metadata.name}", "nodes"))
	c.Kubectl("delete", "deployment", "web", "caller", "--ignore-not-found").Run(t)
	w.Wait(t, "jsonpath={.status.machines}=0", "nodepool", "work")
	assert.Empty(t, c.Kubectl("get", "nodes", "-o", "name").Run(t))
	c.Kubectl("get", "deployment", "coredns", "-n", "kube-system").Run(t)

	w.Patch(t, "dev", `{"idleTimeout":"2s"}`)
	waitForLightSleep(t, w, p.in, c)
	waitForMachinesGone(t, p.in, machines...)
	assert.Empty(t, w.Claims(t))

	t.Log("the port and the pool go with the cluster")
	w.Plugin("delete", "dev").Run(t)
	stack.Eventually(t, "the port to be free", func() error {
		l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", port)
		if err != nil {
			return err
		}
		return l.Close()
	})
	w.Wait(t, "delete", "nodepool", "work")
}
