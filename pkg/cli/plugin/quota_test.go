package plugin

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQuotaShowsEachLimitAndCluster(t *testing.T) {
	kcp := &fakeKCP{objects: map[string]string{
		"workspacequotas": `"status": {"limits": [
			{"name": "maxClusters", "setBy": "the operator", "max": 100, "used": 3, "state": "BelowLimits"},
			{"name": "maxNodes", "policy": "org", "setBy": "Ann\u001b", "max": 10, "used": 2, "usedByOthers": 6,
				"sharedBy": "root:org", "state": "AlmostFull"},
			{"name": "maxSnapshots", "setBy": "Ann", "policy": "org", "max": 0, "used": 0, "state": "BelowLimits"},
			{"name": "maxMemoryMB", "setBy": "the operator", "max": 200}],
			"restrictions": [{"name": "maxTTL", "policy": "org", "setBy": "Ann", "allowed": "1h0m0s"}]}`,
		"clusters": `"status": {"usage": {"datastoreMB": 200, "maxDatastoreMB": 200},
			"conditions": [{"type": "NearLimit", "status": "True", "reason": "LimitReached"}]}`,
	}}
	out, err := runPlugin(t, kcp, "quota")
	require.NoError(t, err)
	require.Equal(t, `LIMIT          USED               MAX      STATUS         APPLIES TO           SET BY
maxClusters    3                  100      OK             this workspace       the operator (default)
maxNodes       2 (+6 by others)   10       AlmostFull     root:org and below   Ann\u001b (Policy org)
maxSnapshots   0                  0        LimitReached   this workspace       Ann (Policy org)
maxMemoryMB    -                  200      -              each cluster         the operator (default)
maxTTL         -                  1h0m0s   -              this workspace       Ann (Policy org)

CLUSTER   DATASTORE MB   MAX   STATUS
dev       200            200   LimitReached
`, out)
}

func TestWhatALimitBlocksIsNotLeftWaiting(t *testing.T) {
	const blocked = `"status": {"conditions": [
		{"type": "Ready", "status": "False", "reason": "LimitReached", "message": "the provider's message"}]}`
	runCommandTests(t, map[string]commandTest{
		"a Cluster": {
			line: "create dev", cluster: blocked,
			wantOut:    "cluster.slipway.dev/dev created\n",
			wantErr:    "cluster dev was refused, and its Cluster has been deleted: the provider's message",
			wantWrites: []string{"^POST clusters", "^DELETE clusters"},
		},
		"a Cluster that is off": {
			line: "create dev --power=Off", cluster: `"spec": {"power": "Off"}, ` + blocked,
			wantErr:    "cluster dev was refused, and its Cluster has been deleted: the provider's message",
			wantWrites: []string{"^POST clusters", "^DELETE clusters"},
		},
		"a Snapshot": {
			line: "snapshot dev dev", cluster: `"status": {}`, snapshot: blocked,
			wantErr:    "no snapshot was taken: the provider's message",
			wantWrites: []string{"^POST snapshots", "^DELETE snapshots"},
		},
	})
}
