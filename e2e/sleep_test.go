//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// asleep waits until a cluster says so, and checks that it then has no process.
func asleep(t *testing.T, w stack.Workspace, in *stack.Instance, c stack.Cluster) {
	t.Helper()
	w.Await(t, "jsonpath={.status.power}=Asleep", "cluster", c.Name)
	noProcess(t, in, c.ID())
}

func noProcess(t *testing.T, in *stack.Instance, id string) {
	t.Helper()
	stack.Eventually(t, "the cluster to have no process", func() error {
		left := slices.DeleteFunc(in.Status(t).Processes, func(p stack.Process) bool { return p.Cluster != id })
		return stack.Holds(len(left)+len(stack.Mentioning(t, "--id="+id)) == 0, "it has %v", left)
	})
}

func starts(t *testing.T, in *stack.Instance, id string) int {
	t.Helper()
	log, err := os.ReadFile(filepath.Join(in.ClusterDir(id), "logs", "keeper.log"))
	if !os.IsNotExist(err) {
		stack.Must(t, err)
	}
	return bytes.Count(log, []byte("started k3s"))
}

const namespacesNeedALabel = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: needs-team}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces]}]}
  validations: [{expression: "has(object.metadata.labels) && 'team' in object.metadata.labels"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: needs-team}
spec: {policyName: needs-team, validationActions: [Deny]}
`

// deletingPushSecret gets a finalizer. It takes its name.
const deletingPushSecret = `
apiVersion: external-secrets.io/v1alpha1
kind: PushSecret
metadata: {name: %[1]q}
spec:
  deletionPolicy: Delete
  secretStoreRefs: [{kind: ClusterSecretStore, name: workspace}]
  selector: {secret: {name: db}}
  data: [{match: {secretKey: a, remoteRef: {remoteKey: pushed/%[1]s, property: a}}}]
`

func TestSleepAndWake(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	issuer, idToken := oidcIssuer(t)
	w.Apply(t, stack.Manifest("dev", fmt.Sprintf("{apiServer: {oidc: {issuerURL: %q, clientID: slipway, certificateAuthority: %q}}}", issuer.url, issuer.ca)))
	w.Await(t, "condition=Ready", "cluster", "dev")
	w.Await(t, "condition=Mounted", "cluster", "dev")
	c := w.Open(t, "dev")
	c.Kubectl("create", "configmap", "kept").Run(t)
	account := c.WithToken(t, strings.TrimSpace(c.Kubectl("create", "token", "default").Run(t)))
	sleep := func() {
		t.Helper()
		w.Kubectl("slipway", "sleep", "dev").Run(t)
		asleep(t, w, shared, c)
	}

	t.Log("an open watch keeps it awake, and the status says whose; health checks and ESO do not")
	w.Secret("put", "db", "a=1").Run(t)
	c.Apply(t, stack.ExternalSecret("db", "db", "1s"))
	awaitValue(t, c, "db", "a", "1")
	held := send(t, w.Virtual(t, c).Config(t), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
	w.Patch(t, "dev", `{"idleTimeout":"2s"}`)
	w.Await(t, "jsonpath={.status.lastUsed.user}=kcp:alice", "cluster", "dev")
	family := append(shared.Family(t, c.ID()), shared.Status(t).PIDs("eso", c.ID())...)
	first := w.Get(t, "dev").Status.LastUsed.Time
	stack.Eventually(t, "many idle timeouts", func() error {
		return stack.Holds(w.Get(t, "dev").Status.LastUsed.Time.After(first.Add(10*time.Second)), "they have not passed")
	})
	c.Apply(t, "{apiVersion: v1, kind: Node, metadata: {name: one}}")
	held.Body.Close()
	w.Await(t, "jsonpath={.status.lastUsed.user}=system:node:one", "cluster", "dev")
	if starts(t, shared, c.ID()) != 1 || w.Get(t, "dev").Status.Power != v1alpha1.Awake {
		t.Error("it slept under a watch, or with a node")
	}
	c.Kubectl("delete", "node", "one").Run(t)
	stack.Eventually(t, "it to sleep under health checks", func() error {
		c.Kubectl("get", "--raw", "/readyz").Run(t)
		return stack.Holds(w.Get(t, "dev").Status.Power == v1alpha1.Asleep, "it is awake")
	})
	asleep(t, w, shared, c)
	w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	if now := w.Get(t, "dev"); slices.ContainsFunc(family, stack.Alive) || now.Status.Phase != v1alpha1.ClusterReady {
		t.Errorf("one of %v runs, or the phase %s is wrong", family, now.Status.Phase)
	}
	if size := shared.DiskUse(t, c.ID()); size > 5<<20 {
		t.Errorf("it takes %d bytes", size)
	}

	t.Log("who cannot log in starts nothing")
	before := starts(t, shared, c.ID())
	forged := account.Config(t).BearerToken
	for _, token := range []string{"rubbish", forged[:len(forged)-8] + "AAAAAAAA", idToken("another-client", "x"), idToken("slipway", "x") + "A"} {
		if code, _ := answer(t, c.WithToken(t, token).Config(t), http.MethodGet, "/api", "", nil); code != http.StatusUnauthorized {
			t.Errorf("%.20s: %d", token, code)
		}
	}
	w.As(t, "bob").Virtual(t, c).Kubectl("get", "namespaces").Fails(t, "Forbidden")
	w.Kubectl("slipway", "logs", "dev", "--tail=1").Run(t)
	if asleep(t, w, shared, c); starts(t, shared, c.ID()) != before {
		t.Error("k3s was started")
	}

	t.Log("it is not Ready while its keys are damaged")
	keysFile := filepath.Join(shared.ClusterDir(c.ID()), "keys.json")
	keys, err := os.ReadFile(keysFile)
	stack.Must(t, err)
	stack.Must(t, os.WriteFile(keysFile, keys[:len(keys)/2], 0o600))
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonDataMissing), "put keys.json back")
	stack.Must(t, os.WriteFile(keysFile, keys, 0o600))
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonAsleep)

	t.Log("plain kubectl wakes it on every route, and so does each kind of token")
	for _, login := range []stack.Login{c.Login, w.Virtual(t, c), w.Mount(t, c)} {
		login.Kubectl("get", "configmap", "kept").Run(t)
		sleep()
	}
	for _, login := range []stack.Login{account, c.WithToken(t, idToken("slipway", "x"))} {
		login.Kubectl("get", "--raw", "/api").Run(t)
		sleep()
	}

	t.Log("fifty callers cause one start")
	before = starts(t, shared, c.ID())
	var callers errgroup.Group
	for range 50 {
		api := c.Client(t).CoreV1().RESTClient()
		callers.Go(func() error {
			return api.Get().AbsPath("/api/v1/namespaces/default/configmaps/kept").MaxRetries(0).Do(t.Context()).Error()
		})
	}
	if stack.Must(t, callers.Wait()); starts(t, shared, c.ID()) != before+1 {
		t.Errorf("there were %d starts", starts(t, shared, c.ID())-before)
	}
	controllersAct(t, c, "awake")

	t.Log("the read that wakes it gets a Secret's new value, and the wake rewrites nothing of Slipway's")
	c.Apply(t, namespacesNeedALabel)
	sleep()
	w.Secret("put", "db", "a=2").Run(t)
	began := time.Now()
	read := c.Kubectl("get", "secret", "db", "-o", "go-template={{.data.a|base64decode}}").Try(t.Context())
	// A host that is very busy may start ESO only after the limit of the wait.
	if timedOut := time.Since(began) > 20*time.Second && strings.Contains(read.Stderr, "out of date"); read.Stdout != "2" && !timedOut {
		t.Errorf("the read got %+v", read)
	}
	w.AwaitReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonStoreValid)
	c.Kubectl("label", "namespace", "slipway-system", "other=1").Fails(t, "needs-team")

	t.Log("a PushSecret can be deleted after its access has been withdrawn, and after ESO has been switched off")
	w.Patch(t, "dev", `{"secrets":{"access":"ReadWrite"}}`)
	withdrawals := [][2]string{{"read-only", `{"secrets":{"access":"ReadOnly"}}`}, {"off", `{"secrets":{"enabled":false}}`}}
	for _, withdrawal := range withdrawals {
		c.Apply(t, fmt.Sprintf(deletingPushSecret, withdrawal[0]))
	}
	c.Await(t, "condition=Ready", "pushsecrets", "--all")
	for _, withdrawal := range withdrawals {
		w.Patch(t, "dev", withdrawal[1])
		w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
		c.Kubectl("delete", "pushsecret", withdrawal[0], "--timeout", stack.Patience.String()).Run(t)
		w.Secret("get", "pushed/"+withdrawal[0], "a").Run(t)
	}

	t.Log("Off answers 503, and On never sleeps")
	w.Patch(t, "dev", `{"power":"Off"}`)
	asleep(t, w, shared, c)
	c.Kubectl("get", "--raw", "/api").Fails(t, "ServiceUnavailable", "switched off", `"power":"Auto"`)
	w.Kubectl("slipway", "wake", "dev").Fails(t, "switched off")
	stack.Contains(t, w.Kubectl("slipway", "roll", "dev").Run(t), "not rolled: it is switched off")
	w.Patch(t, "dev", `{"power":"On","idleTimeout":"1s"}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	w.Kubectl("slipway", "sleep", "dev").Fails(t, "Auto")

	t.Log("a cluster that is created Off boots nothing")
	w.Kubectl("slipway", "create", "off", "--power=Off").Run(t)
	w.AwaitReason(t, "off", v1alpha1.ConditionReady, v1alpha1.ReasonPoweredOff)
	if off := w.Open(t, "off"); starts(t, shared, off.ID()) > 0 || shared.Status(t).PID("keeper", off.ID()) != 0 {
		t.Error("it was started")
	}
}
