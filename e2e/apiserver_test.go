//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// oidcIssuer returns an issuer, and a function that signs its ID tokens.
func oidcIssuer(t *testing.T) (*outside, func(audience, team string) string) {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	stack.Must(t, err)
	keys, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), Algorithm: string(jose.RS256)}}})
	stack.Must(t, err)
	issuer := serveOutside(t, allowedHost, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/keys" {
			_, _ = w.Write(keys)
		} else {
			fmt.Fprintf(w, `{"issuer": "https://%[1]s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
		}
	})
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil)
	stack.Must(t, err)
	return issuer, func(audience, team string) string {
		token, err := jwt.Signed(signer).
			Claims(jwt.Claims{Issuer: issuer.url, Subject: "ann", Audience: jwt.Audience{audience}, Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour))}).
			Claims(struct {
				Groups []string `json:"groups"`
				Team   string   `json:"team"`
			}{[]string{"system:masters"}, team}).Serialize()
		stack.Must(t, err)
		return token
	}
}

func serviceAccountToken(t *testing.T, c stack.Cluster) (token, claims string) {
	t.Helper()
	token = strings.TrimSpace(c.Kubectl("create", "token", "default").Run(t))
	payload, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
	stack.Must(t, err)
	return token, string(payload)
}

func TestAPIServerSettings(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev", "--secrets=false")
	earlier, claims := serviceAccountToken(t, c)
	stack.Contains(t, claims, `"iss":"https://`+c.ID()+`.slipway.internal"`)
	stack.Contains(t, w.Kubectl("slipway", "audit", "dev").Run(t), `"level":"Metadata"`, "slipway:admin")

	t.Log("retention is capped, and restarts nothing")
	slot := shared.PID(t, "slot", c.ID())
	w.Patch(t, "dev", `{"apiServer":{"audit":{"maxSizeMB":9999,"maxBackups":2}}}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)
	if got := w.Get(t, "dev").Status.Audit; got != (v1alpha1.AuditRetention{MaxSizeMB: 100, MaxAgeDays: 7, MaxBackups: 2}) || shared.PID(t, "slot", c.ID()) != slot {
		t.Errorf("the retention is %+v, or k3s was restarted", got)
	}

	t.Log("a setting that stops k3s gives k3s's reason")
	// In this order: a merge patch keeps the feature gates that it does not name.
	for _, bad := range []struct{ patch, want string }{
		{`{"featureGates":{"NoSuchGate":true}}`, "unrecognized feature gate: NoSuchGate"},
		{`{"featureGates":null,"enableAdmissionPlugins":["NoSuchPlugin"]}`, "NoSuchPlugin"},
	} {
		w.Patch(t, "dev", `{"apiServer":`+bad.patch+`}`)
		stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonRollFailed), bad.want)
		stack.Contains(t, w.Kubectl("slipway", "logs", "dev").Run(t), bad.want)
	}

	t.Log("each setting applies")
	issuer, sign := oidcIssuer(t)
	const clientID = `k8s" --anonymous-auth=true`
	w.Patch(t, "dev", fmt.Sprintf(`{"apiServer":{
		"oidc": {"issuerURL": %q, "clientID": %q, "certificateAuthority": %q, "groupsClaim": "groups", "requiredClaims": {"team": "a,b"}},
		"serviceAccountIssuer": "https://issuer.example.com/dev",
		"apiAudiences": ["vault", "https://kubernetes.default.svc.cluster.local"],
		"featureGates": {"CoordinatedLeaderElection": true},
		"runtimeConfig": {"coordination.k8s.io/v1beta1": true, "autoscaling/v1": false},
		"enableAdmissionPlugins": ["AlwaysPullImages"],
		"disableAdmissionPlugins": ["DefaultTolerationSeconds"],
		"audit": {"level": "None"}}}`, issuer.url, clientID, issuer.ca))
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)

	ann := c.WithToken(t, sign(clientID, "a,b"))
	stack.Eventually(t, "the issuer's keys", func() error {
		_, who := whoAmI(t, ann, nil)
		return stack.Holds(strings.Contains(who, `"oidc:ann"`) && strings.Contains(who, `"oidc:system:masters"`), "%s", who)
	})
	for _, token := range []string{sign("other", "a,b"), sign(clientID, "a"), ""} {
		for _, path := range []string{"/version", "/readyz"} {
			if code, _ := answer(t, c.WithToken(t, token).Config(t), http.MethodGet, path, "", nil); code != http.StatusUnauthorized {
				t.Errorf("%s with the token %.20q: %d", path, token, code)
			}
		}
	}
	_, claims = serviceAccountToken(t, c)
	stack.Contains(t, claims, `"iss":"https://issuer.example.com/dev"`, `"aud":["vault",`)
	c.WithToken(t, earlier).Kubectl("get", "--raw", "/version").Run(t)
	stack.Contains(t, c.Kubectl("get", "--raw", "/metrics").Run(t), `{name="CoordinatedLeaderElection",stage="BETA"} 1`)
	c.Kubectl("get", "--raw", "/apis/coordination.k8s.io/v1beta1/leasecandidates").Run(t)
	c.Kubectl("get", "--raw", "/apis/autoscaling/v1").Fails(t, "NotFound")
	if pod := c.Kubectl("run", "unlogged", "--image=none:1", "-o", "json").Run(t); !strings.Contains(pod, `"Always"`) || strings.Contains(pod, "tolerations") {
		t.Errorf("the admission plugins gave %s", pod)
	}
	if strings.Contains(w.Kubectl("slipway", "audit", "dev").Run(t), "unlogged") {
		t.Error("the audit log is still on")
	}
}
