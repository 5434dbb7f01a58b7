package quotas

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// env runs the controller for the workspaces team and other, whose usage a test sets.
type env struct {
	*testing.T
	kcp  *kcptest.Server
	host *kcptest.Host
	team dynamic.Interface

	// clusters has the number of each workspace's clusters.
	clusters     sync.Map
	vault        atomic.Pointer[vault.Usage]
	vaultChanged func(logicalcluster.Name)
}

func (e *env) Usage(logicalcluster.Name) (vault.Usage, bool) {
	if usage := e.vault.Load(); usage != nil {
		return *usage, true
	}
	return vault.Usage{}, false
}

func (e *env) OnUsageChange(changed func(logicalcluster.Name)) { e.vaultChanged = changed }

func (e *env) holders(logicalcluster.Name) map[string]policies.Holder {
	holders := map[string]policies.Holder{}
	for workspace, count := range e.clusters.Range {
		for i := range count.(int) {
			name := workspace.(string)
			holders[name+strconv.Itoa(i)] = policies.Holder{LogicalCluster: logicalcluster.Name(name)}
		}
	}
	return holders
}

func run(t *testing.T, test func(e *env)) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		e := &env{T: t, kcp: kcptest.New(t)}
		e.team = e.kcp.Bind("team")
		e.kcp.Bind("other")
		e.host = e.kcp.NewHost(kcptest.HostOptions{})
		e.host.TrustPath("team")
		e.host.TrustPath("other")
		e.host.Policies.Register(policies.Clusters, e.holders)
		c := NewController(Config{KCP: e.host.KCP, Hosts: e.host.Registry, Policies: e.host.Policies, Vaults: e})
		kcptest.Go(t, c.Run)
		e.host.Start()
		settle()
		test(e)
	})
}

func settle() { kcptest.Advance(2 * time.Second) }

func (e *env) setClusters(workspace string, count int) {
	e.clusters.Store(workspace, count)
	e.host.Policies.RequestRecount()
	settle()
}

func (e *env) setVault(usage *vault.Usage) {
	e.vault.Store(usage)
	e.vaultChanged("team")
	settle()
}

func (e *env) quota() *v1alpha1.WorkspaceQuota {
	return kcptest.Get(e, kube.WorkspaceQuotas.On(e.team), v1alpha1.WorkspaceQuotaName)
}

func (e *env) limit(name v1alpha1.LimitName, policy string) v1alpha1.QuotaLimit {
	wanted := v1alpha1.QuotaLimit{LimitSource: v1alpha1.LimitSource{Name: name, Policy: policy}}
	return findSame(e.quota().Status.Limits, wanted)
}

func (e *env) requireCondition(status metav1.ConditionStatus, reason string) {
	e.Helper()
	condition := e.quota().Status.Conditions[0]
	require.Equal(e, []string{v1alpha1.ConditionNearLimit, string(status), reason},
		[]string{condition.Type, string(condition.Status), condition.Reason})
}

func (e *env) warnings() (messages []string) {
	events, err := kube.Events.On(e.team).List(e.Context(), metav1.ListOptions{})
	require.NoError(e, err)
	for _, event := range events {
		messages = append(messages, event.Type+" "+event.Reason+" "+event.Message)
	}
	return messages
}

func TestEachLimitWarnsBeforeItIsReached(t *testing.T) {
	run(t, func(e *env) {
		e.setClusters("team", 79)
		e.setClusters("other", 100)
		require.EqualValues(e, 79, *e.limit(v1alpha1.LimitClusters, "").Used)
		e.requireCondition(metav1.ConditionFalse, v1alpha1.ReasonBelowLimits)

		e.setClusters("team", 80)
		e.requireCondition(metav1.ConditionTrue, v1alpha1.ReasonAlmostFull)
		e.setClusters("team", 81)
		e.setVault(&vault.Usage{Bytes: 45e6, Secrets: 3})
		e.setClusters("team", 100)
		e.requireCondition(metav1.ConditionTrue, v1alpha1.ReasonLimitReached)
		e.setClusters("team", 99)
		require.ElementsMatch(e, []string{
			"Warning AlmostFull maxClusters: 80 of 100 in use, and the operator can raise it",
			"Warning AlmostFull maxVaultMB: 45 of 50 in use, and the operator can raise it",
			"Warning LimitReached maxClusters: 100 of 100 in use, and the operator can raise it",
		}, e.warnings())

		e.setClusters("team", 0)
		e.setVault(&vault.Usage{})
		e.requireCondition(metav1.ConditionFalse, v1alpha1.ReasonBelowLimits)
	})
}

func TestTheStateFollowsTheExactUsage(t *testing.T) {
	run(t, func(e *env) {
		kcptest.Create(e, kube.Policies.On(e.kcp.Export()), &v1alpha1.Policy{
			ObjectMeta: metav1.ObjectMeta{Name: "small"},
			Spec: v1alpha1.PolicySpec{
				Workspace: "root:team", MaxVaultMB: new(int64(1)), MaxClusters: new(int64(0)),
			},
		})
		e.setVault(&vault.Usage{Bytes: 100, Secrets: 1})
		require.EqualValues(e, 1, *e.limit(v1alpha1.LimitVaultMB, "small").Used)
		e.requireCondition(metav1.ConditionFalse, v1alpha1.ReasonBelowLimits)
		e.setVault(&vault.Usage{Bytes: 900_000, Secrets: 1})
		e.requireCondition(metav1.ConditionTrue, v1alpha1.ReasonAlmostFull)

		e.Log("a limit of zero counts once it is exceeded")
		e.setClusters("team", 1)
		e.requireCondition(metav1.ConditionTrue, v1alpha1.ReasonLimitReached)
	})
}

func TestAFullClusterShowsInTheQuota(t *testing.T) {
	run(t, func(e *env) {
		clusters := kube.Clusters.On(e.team)
		for name, megabytes := range map[string]int64{"full": 161, "small": 2} {
			kcptest.Create(e, clusters, &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}})
			cluster := kcptest.Get(e, clusters, name)
			cluster.Status.Usage.DatastoreMB = megabytes
			cluster.Status.Conditions = []metav1.Condition{
				{Type: v1alpha1.ConditionNearLimit, Reason: v1alpha1.NearLimitReason(megabytes, 160)},
			}
			_, err := clusters.Update(e.Context(), cluster, "status")
			require.NoError(e, err)
		}
		settle()
		e.requireCondition(metav1.ConditionTrue, v1alpha1.ReasonLimitReached)
		require.Regexp(e, `^maxDatastoreMB: 161 of \d+ in use in the largest`, e.quota().Status.Conditions[0].Message)
		require.Empty(e, e.warnings())
	})
}

func TestASharedLimitShowsTheOthersUsageInSteps(t *testing.T) {
	run(t, func(e *env) {
		kcptest.Create(e, kube.Policies.On(e.kcp.Export()), &v1alpha1.Policy{
			ObjectMeta: metav1.ObjectMeta{Name: "all"},
			Spec: v1alpha1.PolicySpec{
				Workspace: "root", SetBy: "Ann", MaxClusters: new(int64(100)), Channels: []string{"a", "b"},
			},
		})
		e.setClusters("team", 3)
		e.setClusters("other", 51)
		source := v1alpha1.LimitSource{Name: v1alpha1.LimitClusters, Policy: "all", SetBy: "Ann"}
		require.Equal(e, v1alpha1.QuotaLimit{
			LimitSource: source, Max: 100, Used: new(int64(3)), State: v1alpha1.ReasonBelowLimits,
			SharedBy: "root", UsedByOthers: 50,
		}, e.limit(v1alpha1.LimitClusters, "all"))
		source.Name = v1alpha1.LimitChannels
		require.Equal(e,
			[]v1alpha1.QuotaRestriction{{LimitSource: source, Allowed: "a,b"}}, e.quota().Status.Restrictions)

		version := e.quota().ResourceVersion
		e.setClusters("other", 54)
		require.Equal(e, version, e.quota().ResourceVersion, "a neighbour's cluster does not rewrite every quota")
		e.setClusters("other", 97)
		require.Equal(e,
			[]string{"Warning LimitReached maxClusters: 100 of 100 in use in root, and Ann can raise it"}, e.warnings())
	})
}

func TestTheQuotaIsRepairedAndOtherwiseLeftAlone(t *testing.T) {
	run(t, func(e *env) {
		require.Nil(e, e.limit(v1alpha1.LimitVaultSecrets, "").Used)
		e.setVault(&vault.Usage{Secrets: 3})
		before := e.quota()
		e.setVault(nil)
		kcptest.Advance(5 * time.Minute)
		require.Equal(e, before, e.quota())

		client, forged := kube.WorkspaceQuotas.On(e.team), before.DeepCopy()
		forged.Status.Limits[0].Max = 1e6
		_, err := client.Update(e.Context(), forged, "status")
		require.NoError(e, err)
		settle()
		require.Equal(e, before.Status, e.quota().Status)

		require.NoError(e, client.Delete(e.Context(), before.Name, before.UID))
		settle()
		require.EqualValues(e, 100, e.limit(v1alpha1.LimitClusters, "").Max)
	})
}
