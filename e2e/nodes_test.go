//go:build e2e

package e2e

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// withLocalNodes starts an instance with the class "small", and with "program", which is the same through exec.
func withLocalNodes(t *testing.T, flags ...string) *stack.Instance {
	t.Helper()
	stack.NeedRoot(t)
	in, err := stack.New()
	stack.Must(t, err)
	t.Cleanup(func() { stack.Must(t, in.Close(t.Failed())) })
	classes, err := stack.Classes(t.TempDir(), stack.LocalClass("small", "region: here, zones: [a, b], notReadyTimeout: 2s"),
		fmt.Sprintf("{name: program, driver: exec, command: [%q, local-node, --offline, --state-dir, %q], cpu: 1, memory: 1Gi, maxMachines: 2}", stack.Bin("slipway"), in.Dir))
	stack.Must(t, err)
	in.Flags = append([]string{"--local-nodes", "--node-classes", classes, "--catalog", catalogFile()}, flags...)
	stack.Must(t, in.Up())
	return in
}

// hostSettings returns what a kubelet would change of its host.
func hostSettings(t *testing.T) (settings []string) {
	t.Helper()
	for _, name := range []string{"vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "net/ipv4/ip_forward", "net/netfilter/nf_conntrack_max"} {
		value, _ := os.ReadFile("/proc/sys/" + name)
		settings = append(settings, name+"="+string(value))
	}
	links, err := net.Interfaces()
	stack.Must(t, err)
	return append(settings, fmt.Sprint(links))
}

// noNodeLeft waits until nothing of these machines is on the host.
func noNodeLeft(t *testing.T, in *stack.Instance, names ...string) {
	t.Helper()
	stack.Eventually(t, "the machines to be gone", func() error {
		var left []string
		for _, name := range names {
			for _, pid := range stack.Mentioning(t, "slipway-node\x00"+name) {
				left = append(left, fmt.Sprint("process ", pid))
			}
			files, _ := fs.Glob(os.DirFS(in.Dir), "*/"+name)
			records, _ := fs.Glob(os.DirFS(in.Dir), "machines/*/"+name+".json")
			left = slices.Concat(left, files, records)
			_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, _ error) error {
				if entry != nil && strings.Contains(entry.Name(), "slipway-node-"+name) {
					left = append(left, path)
				}
				return nil
			})
		}
		return stack.Holds(len(left) == 0, "there is %q", left)
	})
}

// nodePort returns the way to a cluster's node route on this machine, with no login.
func nodePort(t *testing.T, w stack.Workspace, c stack.Cluster) *rest.Config {
	t.Helper()
	_, port, err := net.SplitHostPort(strings.TrimPrefix(w.Get(t, c.Name).Status.NodeEndpoint, "https://"))
	stack.Must(t, err)
	return &rest.Config{Host: "https://127.0.0.1:" + port, TLSClientConfig: rest.TLSClientConfig{CAData: c.Config(t).CAData}, Proxy: http.ProxyURL(nil)}
}

func TestNodesFollowThePods(t *testing.T) {
	t.Parallel()
	in, before := withLocalNodes(t), hostSettings(t)
	w := in.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev")
	if c.Status.NodeEndpoint != "" {
		t.Errorf("a cluster with no pool has the port %s", c.Status.NodeEndpoint)
	}
	stack.Contains(t, w.Kubectl("slipway", "catalog").Run(t), "small", "1Gi", "a, b")
	w.Apply(t, stack.Pool("work", "dev", "small", "zone: b, scaleDownAfter: 3s, labels: {node-role.kubernetes.io/worker: ''}, kubelet: {maxPods: 20}"))
	stack.Contains(t, w.Kubectl("slipway", "load", "dev", stack.ImageArchive(t)).Run(t), stack.Image)
	w.Secret("put", "db", "password=hunter2").Run(t)
	w.Await(t, "condition=Ready", "nodepool", "work")
	w.Await(t, "condition=AddonsReady", "cluster", "dev")
	if now := w.Get(t, "dev"); now.Status.ActiveSlot == c.Status.ActiveSlot || len(w.Claims(t)) > 0 {
		t.Error("gaining a port was no roll, or the add-ons brought a machine")
	}

	t.Log("from zero nodes, a pod runs, and reaches the API and the vault's secret")
	c.Apply(t, stack.ExternalSecret("db", "db", "1h"))
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("web.default.svc", nil, nil)
	stack.Must(t, err)
	c.Apply(t, stack.Deployment("web", fmt.Sprintf("volumeMounts: [{name: db, mountPath: /db}], env: [{name: CERT, value: %q}, {name: KEY, value: %q}]", certPEM, keyPEM),
		"volumes: [{name: db, secret: {secretName: db}}]"))
	web := c.AwaitPod(t, "web")
	inWeb := func(args ...string) stack.Command {
		return c.Kubectl(append([]string{"exec", web.Name, "--", "workload"}, args...)...)
	}
	stack.Eventually(t, "the tunnel", func() error { return inWeb("api").Try(t.Context()).Err() })
	stack.Contains(t, inWeb("cat", "/db/password").Run(t), "hunter2")
	stack.Contains(t, c.Kubectl("get", "node", web.Spec.NodeName, "-o", "yaml").Run(t), "providerID: slipway://small/", "topology.kubernetes.io/zone: b",
		"topology.kubernetes.io/region: here", "node-role.kubernetes.io/worker", `pods: "20"`, "type: InternalIP")
	for route, login := range map[string]stack.Login{"direct": c.Login, "virtual": w.Virtual(t, c), "mount": w.Mount(t, c)} {
		t.Run("logs, exec, port-forward and cp, "+route, func(t *testing.T) { usePod(t, login, web.Name) })
	}

	t.Log("a pod that could never fit brings no machine, and an Event says why")
	c.Apply(t, stack.Deployment("huge", "resources: {requests: {memory: 2Gi}}", ""))
	stack.Eventually(t, "the Event", func() error {
		events := c.Kubectl("get", "events", "--field-selector=reason=NoPoolFits").Run(t)
		return stack.Holds(strings.Contains(events, "the pod requests 2Gi of memory, and a node has 1Gi"), "there are %s", events)
	})
	if claims := w.Claims(t); len(claims) != 1 || claims[0].Status.Phase != v1alpha1.ClaimReady {
		t.Errorf("the claims are %v", claims)
	}

	t.Log("with two nodes, a pod reaches a Service on the other, and the apiserver a webhook")
	c.Kubectl("create", "service", "clusterip", "web", "--tcp=80:8080", "--tcp=443:8443").Run(t)
	c.Apply(t, stack.Deployment("caller", "args: [poll]",
		"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}"))
	caller, service := c.AwaitPod(t, "caller"), c.Kubectl("get", "service", "web", "-o", "jsonpath={.spec.clusterIP}").Run(t)
	stack.Eventually(t, "the Service", func() error {
		answer := c.Kubectl("exec", caller.Name, "--", "workload", "get", "http://"+service).Try(t.Context())
		return stack.Holds(answer.Stdout == "hello from "+web.Name && caller.Spec.NodeName != web.Spec.NodeName, "%v", answer)
	})
	c.Apply(t, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: web}, webhooks: [{name: web.example.test,
admissionReviewVersions: [v1], sideEffects: None, clientConfig: {caBundle: %s, service: {namespace: default, name: web}},
rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [podtemplates]}]}]}`, base64.StdEncoding.EncodeToString(certPEM)))
	stack.Eventually(t, "the webhook", func() error {
		answer := c.Kubectl("create", "--dry-run=server", "-f", "-").With("{apiVersion: v1, kind: PodTemplate, metadata: {name: t}, template: {spec: {containers: [{name: c, image: i}]}}}").Try(t.Context())
		return stack.Holds(strings.Contains(answer.Stderr, "refused by "+web.Name), "%v", answer)
	})

	t.Log("a pod's calls go on across a roll, and across a crash of the front")
	calls := func() string { return c.Kubectl("logs", caller.Name).Run(t) }
	stack.Eventually(t, "the pod's first answer", func() error { return stack.Holds(strings.Contains(calls(), "ok "), "there is none") })
	earlier, slot := len(calls()), w.Get(t, "dev").Status.ActiveSlot
	w.Patch(t, "dev", `{"restartedAt":"now"}`)
	w.Await(t, "jsonpath={.status.activeSlot}="+map[string]string{"a": "b", "b": "a"}[slot], "cluster", "dev")
	switched := time.Now()
	stack.Eventually(t, "exec", func() error { return inWeb("api").Try(t.Context()).Err() })
	if t.Logf("exec worked %s after the switch", time.Since(switched)); time.Since(switched) > 15*time.Second {
		t.Error("that is too long")
	}
	w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)
	stack.Kill(t, in.PID(t, "front", ""))
	soFar := strings.Count(calls(), "\n")
	stack.Eventually(t, "more calls", func() error { return stack.Holds(strings.Count(calls(), "\n") > soFar+20, "there are none") })
	if log, now := calls()[earlier:], c.AwaitPod(t, "caller"); strings.Contains(log, "failed") || now.UID != caller.UID || now.Status.ContainerStatuses[0].RestartCount > 0 {
		t.Errorf("the pod restarted, or its log is:\n%s", log)
	} else {
		t.Logf("the pod made %d calls meanwhile", 2*strings.Count(log, "\n"))
	}

	t.Run("the node port gives an admin neither a tunnel nor the keys", func(t *testing.T) { refusesAdmins(t, w, c) })

	t.Log("with the Deployments deleted, the nodes go, DNS stays declared, and the cluster sleeps")
	port := nodePort(t, w, c)
	c.Kubectl("delete", "deployment", "web", "caller").Run(t)
	w.Await(t, "jsonpath={.status.machines}=0", "nodepool", "work")
	stack.Contains(t, c.Kubectl("get", "nodes,deployments", "-A", "-o", "name").Run(t), "coredns")
	if nodes := c.Kubectl("get", "nodes", "-o", "name").Run(t); nodes != "" {
		t.Errorf("there is %s", nodes)
	}
	w.Patch(t, "dev", `{"idleTimeout":"2s"}`)
	asleep(t, w, in, c)
	if noNodeLeft(t, in, web.Spec.NodeName, caller.Spec.NodeName); len(w.Claims(t)) > 0 || !slices.Equal(before, hostSettings(t)) {
		t.Errorf("a claim is left, or the host went from %q to %q", before, hostSettings(t))
	}

	t.Log("the port goes with the cluster")
	w.Kubectl("slipway", "delete", "dev").Run(t)
	stack.Eventually(t, "the port to be free", func() error {
		l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", strings.TrimPrefix(port.Host, "https://"))
		if err == nil {
			l.Close()
		}
		return err
	})
	w.Await(t, "delete", "nodepool", "work")
}

func usePod(t *testing.T, login stack.Login, pod string) {
	t.Helper()
	stack.Contains(t, login.Kubectl("logs", pod).Run(t), "serving as "+pod)
	sent, back := filepath.Join(t.TempDir(), "sent"), filepath.Join(t.TempDir(), "back")
	stack.Must(t, os.WriteFile(sent, []byte(t.Name()), 0o600))
	login.Kubectl("cp", sent, pod+":/copy").Run(t)
	stack.Contains(t, login.Kubectl("exec", pod, "--", "workload", "cat", "/copy").Run(t), t.Name())
	login.Kubectl("cp", pod+":/copy", back).Run(t)
	content, err := os.ReadFile(back)
	stack.Must(t, err)
	stack.Contains(t, string(content), t.Name())

	forward := login.Kubectl("port-forward", pod, "--address=127.0.0.1", ":8080").Cmd(t.Context())
	out, err := forward.StdoutPipe()
	stack.Must(t, err)
	stack.Must(t, forward.Start())
	t.Cleanup(func() { _ = forward.Wait() })
	var address string
	_, err = fmt.Fscanf(bufio.NewReader(out), "Forwarding from %s", &address)
	stack.Must(t, err)
	_, body := answer(t, &rest.Config{Host: "http://" + address}, http.MethodGet, "/", "", nil)
	stack.Contains(t, body, "hello from "+pod)
}

func refusesAdmins(t *testing.T, w stack.Workspace, c stack.Cluster) {
	t.Helper()
	c.Kubectl("create", "serviceaccount", "root").Run(t)
	c.Kubectl("create", "clusterrolebinding", "root", "--clusterrole=cluster-admin", "--serviceaccount=default:root").Run(t)
	account, credential, master := nodePort(t, w, c), nodePort(t, w, c), nodePort(t, w, c)
	account.BearerToken = strings.TrimSpace(c.Kubectl("create", "token", "root").Run(t))
	credential.CertData, credential.KeyData = c.Config(t).CertData, c.Config(t).KeyData
	// The most that anyone could hold: k3s's own admin, of the group system:masters.
	tls := filepath.Join(c.Instance.ClusterDir(c.ID()), "slots", w.Get(t, c.Name).Status.ActiveSlot, "k3s", "server", "tls")
	master.CertFile, master.KeyFile = filepath.Join(tls, "client-admin.crt"), filepath.Join(tls, "client-admin.key")
	for _, config := range []*rest.Config{account, master} {
		if code, body := answer(t, config, http.MethodGet, "/api/v1/secrets", "", nil); code != http.StatusOK {
			t.Errorf("it is no admin: %d %s", code, body)
		}
	}
	for _, config := range []*rest.Config{account, credential, master} {
		if code, body := answer(t, config, http.MethodConnect, "", "", nil); code != http.StatusMethodNotAllowed {
			t.Errorf("CONNECT: %d %s", code, body)
		}
		for _, path := range []string{"server-bootstrap", "token", "encrypt/status", "cert/cacerts", "config/../server-bootstrap", "%73erver-bootstrap"} {
			if code, body := answer(t, config, http.MethodGet, "/v1-k3s/"+path, "", nil); code != http.StatusForbidden {
				t.Errorf("%s: %d %s", path, code, body)
			}
		}
	}
}
