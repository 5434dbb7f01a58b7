package keeper

import (
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestWhoReachesTheSupervisor(t *testing.T) {
	k, api := serving(t)
	keys, err := state.NewKeys("id")
	require.NoError(t, err)
	listed, expired, machines := join.NewToken(), join.NewToken(), join.NewToken()
	cluster := &state.Cluster{ID: state.NewID(), ServerNames: []string{"api.example"}, Nodes: state.Nodes{Tokens: []state.JoinToken{
		{SHA256: listed.SHA256(), Expires: time.Now().Add(time.Hour)}, {SHA256: expired.SHA256(), Expires: time.Now()},
	}}}
	k.keys.Set(keys)
	k.desired.Set(cluster)
	_, err = state.Open(string(k.host))
	require.NoError(t, err)
	require.NoError(t, k.host.Machines().Save(&state.Machine{Name: "own", Cluster: cluster.ID, Token: state.JoinToken{SHA256: machines.SHA256(), Expires: time.Now().Add(time.Hour)}}))

	ask := func(token join.Token, signer *pki.Pair, nodeName string) (user string) {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "https://node/v1-k3s/serving-kubelet.crt", nil)
		r.Header = http.Header{"Authorization": {"Bearer " + string(token)}, k3s.NodeNameHeader: {nodeName}, k3s.UserHeader: {"root"}}
		if signer != nil {
			cert, err := signer.IssueTLS(pki.Leaf{Name: "system:node:n"})
			require.NoError(t, err)
			r.TLS.PeerCertificates = []*x509.Certificate{cert.Leaf}
		}
		if k.handleNode(httptest.NewRecorder(), r); len(api.requests) == 0 {
			return ""
		}
		seen := <-api.requests
		require.Empty(t, seen.Header.Get("Authorization"))
		return seen.Header.Get(k3s.UserHeader)
	}
	require.Equal(t, listed.User(), ask(listed, nil, "any"))
	require.True(t, api.supervised.Load())
	require.Equal(t, machines.User(), ask(machines, nil, "own"))
	require.Equal(t, "system:node:n", ask(expired, &keys.ClientCA, "n"))
	require.Empty(t, ask(machines, nil, "other"))
	require.Empty(t, ask(expired, nil, "any"))
	for _, name := range []string{"API.example", "*.example", "kubernetes.default.svc"} {
		require.Empty(t, ask(listed, nil, name), name)
	}
	require.Empty(t, ask(join.Token(keys.Token), nil, "any"))
	require.Empty(t, ask("", &keys.AccessCA, "n"))
	require.Empty(t, ask("", &keys.RequestHeaderCA, "n"))

	cluster.APIServer.OIDC = &v1alpha1.OIDC{}
	k.gate.configure([]netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, state.Limits{})
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://node/api", nil)
	r.Header.Set("Authorization", "Bearer an.id.token")
	k.handleNode(w, r)
	require.Equal(t, http.StatusForbidden, w.Code)
}

func TestTheNextRunIsThatOfTheFirstActiveCronJob(t *testing.T) {
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	job := func(name string, spec batchv1.CronJobSpec) *batchv1.CronJob {
		j := &batchv1.CronJob{Spec: spec}
		j.Name, j.CreationTimestamp.Time = name, noon.Add(-time.Hour)
		return j
	}
	jobs := []*batchv1.CronJob{
		job("suspended", batchv1.CronJobSpec{Schedule: "* * * * *", Suspend: new(true)}),
		job("never", batchv1.CronJobSpec{Schedule: "0 0 30 2 *"}),
		job("daily", batchv1.CronJobSpec{Schedule: "@daily"}),
		job("tokyo", batchv1.CronJobSpec{Schedule: "0 0 * * *", TimeZone: new("Asia/Tokyo")}),
		job("every", batchv1.CronJobSpec{Schedule: "@every 2h"}),
	}
	for count, hours := range map[int]time.Duration{3: 12, 4: 3, 5: 1} {
		name, next := nextRun(jobs[:count], noon)
		require.Equal(t, "/"+jobs[count-1].Name, name)
		require.Equal(t, hours*time.Hour, next.Sub(noon))
	}
	name, _ := nextRun(jobs[:2], noon)
	require.Empty(t, name)
}
