//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func tokenClaims(t *testing.T, token string) string {
	t.Helper()
	payload, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
	require.NoError(t, err)
	return string(payload)
}

func TestAPIServerSettings(t *testing.T) {
	parallel(t, 30*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.CreateMinimal(t, "dev")

	t.Run("defaults", func(t *testing.T) {
		stack.Contains(t, tokenClaims(t, newToken(t, c.Login, "default")),
			`"iss":"https://`+c.ID()+`.slipway.internal"`)
		stack.Contains(t, w.Plugin("audit", "dev").Run(t), `"level":"Metadata"`, "slipway:admin")
	})
	t.Run("audit retention is capped, and restarts nothing", func(t *testing.T) {
		slot := shared.PID(t, "slot", c.ID())
		w.Patch(t, "dev", `{"apiServer":{"audit":{"maxSizeMB":9999,"maxBackups":2}}}`)
		w.WaitForUpToDate(t, "dev", v1alpha1.ReasonCurrent)
		assert.Equal(t, v1alpha1.AuditRetention{MaxSizeMB: 100, MaxAgeDays: 7, MaxBackups: 2},
			w.Get(t, "dev").Status.Audit)
		assert.Equal(t, slot, shared.PID(t, "slot", c.ID()))
	})
	t.Run("a setting that stops k3s is reported with k3s's reason", func(t *testing.T) {
		for _, bad := range []struct{ patch, want string }{
			{`{"featureGates":{"NoSuchGate":true}}`, "unrecognized feature gate: NoSuchGate"},
			{`{"featureGates":null,"enableAdmissionPlugins":["NoSuchPlugin"]}`, "NoSuchPlugin"},
		} {
			w.Patch(t, "dev", `{"apiServer":`+bad.patch+`}`)
			w.WaitForUpToDate(t, "dev", v1alpha1.ReasonRollFailed, bad.want)
			stack.Contains(t, w.Plugin("logs", "dev").Run(t), bad.want)
		}
	})
	t.Run("each setting applies", func(t *testing.T) { testEachAPIServerSetting(t, w, c) })
}

func testEachAPIServerSetting(t *testing.T, w stack.Workspace, c stack.Cluster) {
	const clientID = `k8s" --anonymous-auth=true`
	earlierToken := serviceAccountLogin(t, c, "default")
	issuer, sign := startOIDCIssuer(t)
	w.Patch(t, "dev", fmt.Sprintf(`{"apiServer":{
		"oidc": {"issuerURL": %q, "clientID": %q, "certificateAuthority": %q,
			"groupsClaim": "groups", "requiredClaims": {"team": "a,b"}},
		"serviceAccountIssuer": "https://issuer.example.com/dev",
		"apiAudiences": ["vault", "https://kubernetes.default.svc.cluster.local"],
		"featureGates": {"CoordinatedLeaderElection": true},
		"runtimeConfig": {"coordination.k8s.io/v1beta1": true, "autoscaling/v1": false},
		"enableAdmissionPlugins": ["AlwaysPullImages"],
		"disableAdmissionPlugins": ["DefaultTolerationSeconds"],
		"audit": {"level": "None"}}}`, issuer.url, clientID, issuer.ca))
	w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	w.WaitForUpToDate(t, "dev", v1alpha1.ReasonCurrent)

	c.WithToken(t, sign(clientID, "a,b")).Kubectl("auth", "whoami").Retry(t, "oidc:ann", "oidc:system:masters")
	for _, token := range []string{sign("other", "a,b"), sign(clientID, "a"), ""} {
		for _, path := range []string{"/version", "/readyz"} {
			assertStatus(t, http.StatusUnauthorized, c.WithToken(t, token).Config(t), path)
		}
	}

	claims := tokenClaims(t, newToken(t, c.Login, "default"))
	stack.Contains(t, claims, `"iss":"https://issuer.example.com/dev"`, `"aud":["vault",`)
	requireAuthenticated(t, earlierToken)

	metrics := assertStatus(t, http.StatusOK, c.Config(t), "/metrics")
	stack.Contains(t, metrics, `{name="CoordinatedLeaderElection",stage="BETA"} 1`)
	assertStatus(t, http.StatusOK, c.Config(t), "/apis/coordination.k8s.io/v1beta1/leasecandidates")
	assertStatus(t, http.StatusNotFound, c.Config(t), "/apis/autoscaling/v1")

	pod := c.Kubectl("run", "unlogged", "--image=none:1", "-o", "json").Run(t)
	assert.Contains(t, pod, `"Always"`)
	assert.NotContains(t, pod, "tolerations")
	assert.False(t, strings.Contains(w.Plugin("audit", "dev").Run(t), "unlogged"), "the audit log is still on")
}
