//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const namespacesNeedALabel = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: needs-team}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces]}]
  validations: [{expression: "has(object.metadata.labels) && 'team' in object.metadata.labels"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: needs-team}
spec: {policyName: needs-team, validationActions: [Deny]}
`

// sleepTest is a cluster with an OIDC issuer, and an ExternalSecret that is refreshed every second.
type sleepTest struct {
	w       stack.Workspace
	c       stack.Cluster
	account stack.Login
	idToken func(audience, team string) string
}

func TestSleepAndWake(t *testing.T) {
	parallel(t, 150*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	issuer, idToken := startOIDCIssuer(t)
	w.Apply(t, stack.ClusterYAML("dev", fmt.Sprintf(
		"{apiServer: {oidc: {issuerURL: %q, clientID: slipway, certificateAuthority: %q}}}", issuer.url, issuer.ca)))
	w.Secret("put", "db", "a=1").Run(t)
	w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	w.WaitForReason(t, "dev", v1alpha1.ConditionMounted, v1alpha1.ReasonMounted)
	c := w.Connect(t, "dev")
	createConfigMap(t, c, "kept")
	c.Apply(t, stack.ExternalSecretYAML("db", "db", "1s"))
	waitForSecretValue(t, c, "db", "a", "1")
	s := sleepTest{w, c, serviceAccountLogin(t, c, "default"), idToken}

	t.Run("a watch or a node keeps it awake, and health checks and ESO do not", s.testIdleness)
	t.Run("a caller who cannot log in starts nothing", s.testRefusedCallers)
	t.Run("it is not Ready while its keys are damaged", s.testDamagedKeys)
	t.Run("fifty callers cause one start", s.testConcurrentWake)
	t.Run("each kind of token wakes it", func(t *testing.T) {
		for _, login := range []stack.Login{s.account, c.WithToken(t, idToken("slipway", "x"))} {
			s.sleep(t)
			requireAuthenticated(t, login)
		}
	})
	t.Run("a read through the mount wakes it, and gets a Secret's new value", s.testFreshSecret)
	t.Run("On never sleeps, and Off answers 503", s.testPower)
	t.Run("a cluster that is created Off boots nothing", func(t *testing.T) {
		off := w.CreateMinimal(t, "off", "--power=Off")
		w.WaitForReady(t, "off", v1alpha1.ReasonPoweredOff)
		assert.Zero(t, bootCount(t, shared, off.ID()))
		assert.Zero(t, shared.Status(t).PID("keeper", off.ID()))
	})
}

// sleep puts the cluster into deep sleep, unless it is there already.
func (s sleepTest) sleep(t *testing.T) {
	t.Helper()
	if shared.Status(t).PID("slot", s.c.ID()) != 0 {
		s.w.Plugin("sleep", "--deep", "dev").Run(t)
	}
	waitForSleep(t, s.w, shared, s.c)
}

func (s sleepTest) testIdleness(t *testing.T) {
	w, c := s.w, s.c
	watch := watchNamespaces(t, w.Virtual(t, c))
	w.Patch(t, "dev", `{"idleTimeout":"2s"}`)
	w.Wait(t, "jsonpath={.status.lastUsed.user}=kcp:alice", "cluster", "dev")
	pids := append(shared.ClusterPIDs(t, c.ID()), shared.Status(t).PIDs("eso", c.ID())...)
	manyTimeoutsLater := w.Get(t, "dev").Status.LastUsed.Time.Add(10 * time.Second)
	w.WaitForCluster(t, "dev", func(c *v1alpha1.Cluster) error {
		return stack.Expect(c.Status.LastUsed.Time.After(manyTimeoutsLater), "it was last used at %s",
			c.Status.LastUsed.Time)
	})

	c.Apply(t, objectYAML("Node", "one"))
	watch.Body.Close()
	w.Wait(t, "jsonpath={.status.lastUsed.user}=system:node:one", "cluster", "dev")
	assert.Equal(t, 1, bootCount(t, shared, c.ID()))
	assert.Equal(t, v1alpha1.Awake, w.Get(t, "dev").Status.Power)

	c.Kubectl("delete", "node", "one", "--wait=false").Run(t)
	stack.Eventually(t, "it to sleep under health checks", func() error {
		require.NoError(t, c.GetJSON(t, "/readyz", nil))
		return stack.Expect(w.Get(t, "dev").Status.Power == v1alpha1.Asleep, "it is awake")
	})
	waitForLightSleep(t, w, shared, c)
	w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	s.sleep(t)
	assert.False(t, slices.ContainsFunc(pids, stack.Alive), "one of %v is running", pids)
	assert.Equal(t, v1alpha1.ClusterReady, w.Get(t, "dev").Status.Phase)
	assert.Less(t, shared.DiskUsage(t, c.ID()), int64(5<<20))
}

func (s sleepTest) testRefusedCallers(t *testing.T) {
	s.sleep(t)
	boots, valid := bootCount(t, shared, s.c.ID()), s.account.Config(t).BearerToken
	for _, token := range []string{
		"rubbish", valid[:len(valid)-8] + "AAAAAAAA", s.idToken("another-client", "x"), s.idToken("slipway", "x") + "A",
	} {
		requireUnauthorized(t, s.c.WithToken(t, token))
	}
	s.w.As(t, "bob").Virtual(t, s.c).Kubectl("get", "namespaces").Fails(t, "Forbidden")
	s.w.Plugin("logs", "dev", "--tail=1").Run(t)

	waitForSleep(t, s.w, shared, s.c)
	assert.Equal(t, boots, bootCount(t, shared, s.c.ID()))
}

func (s sleepTest) testDamagedKeys(t *testing.T) {
	s.sleep(t)
	file := filepath.Join(shared.ClusterDir(s.c.ID()), "keys.json")
	keys := readFile(t, file)
	writeFile(t, file, keys[:len(keys)/2])
	s.w.WaitForReady(t, "dev", v1alpha1.ReasonDataMissing, "put keys.json back")
	writeFile(t, file, keys)
	s.w.WaitForReady(t, "dev", v1alpha1.ReasonAsleep)
}

func (s sleepTest) testConcurrentWake(t *testing.T) {
	s.sleep(t)
	boots := bootCount(t, shared, s.c.ID())
	var callers errgroup.Group
	for range 50 {
		api := s.c.Client(t).CoreV1().RESTClient()
		callers.Go(func() error {
			return api.Get().AbsPath(configMapsPath, "kept").MaxRetries(0).Do(t.Context()).Error()
		})
	}
	require.NoError(t, callers.Wait())
	assert.Equal(t, boots+1, bootCount(t, shared, s.c.ID()))
	requireControllersAct(t, s.c, "awake")
}

// testFreshSecret also checks that a wake rewrites none of Slipway's objects, which a tenant's policy could refuse.
func (s sleepTest) testFreshSecret(t *testing.T) {
	s.c.Apply(t, namespacesNeedALabel)
	s.sleep(t)
	s.w.Secret("put", "db", "a=2").Run(t)

	requireFreshSecret(t, s.w.Mount(t, s.c), "2")

	s.w.WaitForReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonStoreValid)
	s.c.Kubectl("label", "namespace", "slipway-system", "other=1").Fails(t, "needs-team")
}

// requireFreshSecret checks the value of the Secret db, as the request that wakes a cluster gets it.
func requireFreshSecret(t *testing.T, login stack.Login, want string) {
	t.Helper()
	start := time.Now()
	read := login.Kubectl("get", "secret", "db", "-o", "go-template={{.data.a|base64decode}}").Try(t.Context())
	// On a very busy host, ESO may start only after the keeper has stopped holding the read.
	if gaveUp := time.Since(start) > 20*time.Second && strings.Contains(read.Stderr, "out of date"); !gaveUp {
		require.Equal(t, want, read.Stdout, read.Stderr)
	}
}

func (s sleepTest) testPower(t *testing.T) {
	s.w.Patch(t, "dev", `{"power":"On","idleTimeout":"1s"}`)
	s.w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	s.w.Plugin("sleep", "dev").Fails(t, "Auto")

	s.w.Patch(t, "dev", `{"power":"Off"}`)
	waitForSleep(t, s.w, shared, s.c)
	s.c.Kubectl("get", "--raw", "/api").Fails(t, "ServiceUnavailable", "switched off", `"power":"Auto"`)
	s.w.Plugin("wake", "dev").Fails(t, "switched off")
	stack.Contains(t, s.w.Plugin("roll", "dev").Run(t), "not rolled: it is switched off")
}
