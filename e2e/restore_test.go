//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func configMaps(t *testing.T, login stack.Login) (names sets.Set[string], revision int64) {
	t.Helper()
	list, err := login.Client(t).CoreV1().ConfigMaps("default").List(t.Context(), metav1.ListOptions{})
	stack.Must(t, err)
	names = sets.New[string]()
	for _, item := range list.Items {
		names.Insert(item.Name)
	}
	revision, err = strconv.ParseInt(list.ResourceVersion, 10, 64)
	stack.Must(t, err)
	return names, revision
}

// mustListAgain checks that a watch from before a restore is told that it is too old.
func mustListAgain(t *testing.T, c stack.Cluster, from int64) {
	t.Helper()
	events, err := c.Client(t).CoreV1().ConfigMaps("default").Watch(t.Context(), metav1.ListOptions{ResourceVersion: fmt.Sprint(from), TimeoutSeconds: new(int64(30))})
	if err == nil {
		defer events.Stop()
		err = apierrors.FromObject((<-events.ResultChan()).Object)
	}
	require.True(t, apierrors.IsResourceExpired(err), "a watch from %d: %v", from, err)
	_, now := configMaps(t, c.Login)
	require.Greater(t, now, from)
}

// bootstrapToken gives a cluster one of Kubernetes' own.
func bootstrapToken(t *testing.T, c stack.Cluster, id string) {
	t.Helper()
	c.Kubectl("create", "secret", "generic", "-n", "kube-system", "bootstrap-token-"+id, "--type=bootstrap.kubernetes.io/token",
		"--from-literal=token-id="+id, "--from-literal=token-secret=0123456789abcdef").Run(t)
}

func TestARestoreGoesBackToASnapshotTakenUnderLoad(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev")
	c.Kubectl("create", "secret", "generic", "db", "--from-literal=password=then").Run(t)
	bootstrapToken(t, c, "oldold")
	c.Apply(t, "{apiVersion: v1, kind: Node, metadata: {name: gone}}")
	w.Apply(t, credential("leaver", "role: admin, ttl: 1h"))
	leaver := openCredential(t, w, "leaver")
	factory := informers.NewSharedInformerFactory(c.Client(t), 0)
	cached := factory.Core().V1().ConfigMaps().Lister().ConfigMaps("default")
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)

	load, writers := stack.StartLoad(t, 4, 20*time.Millisecond, c.Login), startWriters(t, c.Login, "w")
	writers.awaitMore(t, 100)
	writers.mu.Lock()
	acknowledged := writers.acknowledged.Clone()
	writers.mu.Unlock()
	stack.Contains(t, w.Kubectl("slipway", "snapshot", "dev", "then").Run(t), "snapshot.slipway.dev/then created")
	writers.awaitMore(t, 50)
	writers.stop()
	load.Stop() // none of its requests has failed

	c.Kubectl("create", "configmap", "later").Run(t)
	c.Kubectl("delete", "configmap", "w-0-0").Run(t)
	c.Kubectl("delete", "secret", "db").Run(t)
	c.Kubectl("delete", "secret", "-n", "kube-system", "bootstrap-token-oldold").Run(t)
	c.Kubectl("delete", "node", "gone").Run(t)
	c.Apply(t, "{apiVersion: v1, kind: Node, metadata: {name: present}}")
	w.Kubectl("delete", "credential", "leaver").Run(t)
	stack.Eventually(t, "the informer", func() error { _, err := cached.Get("later"); return err })
	_, before := configMaps(t, c.Login)

	w.Kubectl("slipway", "restore", "dev", "absent").Fails(t, `no Snapshot "absent"`)
	w.Kubectl("slipway", "restore", "dev", "then").Run(t)
	now, _ := configMaps(t, c.Login)
	require.Empty(t, acknowledged.Difference(now), "writes from before the snapshot are lost")
	require.False(t, now.Has("later"))
	awaitValue(t, c, "db", "password", "then")
	mustListAgain(t, c, before)
	stack.Eventually(t, "the informer to converge", func() error {
		items, err := cached.List(labels.Everything())
		seen := sets.New[string]()
		for _, item := range items {
			seen.Insert(item.Name)
		}
		return cmp.Or(err, stack.Holds(seen.Equal(now), "it differs in %v", seen.SymmetricDifference(now)))
	})
	refused(t, leaver)
	c.Kubectl("get", "secret", "-n", "kube-system", "bootstrap-token-oldold").Fails(t, "NotFound")
	require.Equal(t, "node/present\n", c.Kubectl("get", "nodes", "-o", "name").Run(t))
	controllersAct(t, c, "after")

	t.Run("it happens once for each request", func(t *testing.T) {
		w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
		w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
		c.Kubectl("get", "namespace", "after").Run(t)
		w.Patch(t, "dev", `{"restore":{"requestedAt":"again"}}`)
		w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
		c.Kubectl("get", "namespace", "after").Fails(t, "NotFound")
	})

	t.Run("it brings back a datastore that is lost", func(t *testing.T) {
		_, before := configMaps(t, c.Login)
		stack.Must(t, os.RemoveAll(filepath.Join(shared.ClusterDir(c.ID()), "data")))
		w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonDataMissing)
		w.Kubectl("slipway", "snapshot", "dev", "of-nothing").Fails(t, "missing or damaged")
		w.Kubectl("delete", "snapshot", "of-nothing").Run(t)
		w.Kubectl("slipway", "restore", "dev", "snapshot/then").Run(t)
		awaitValue(t, c, "db", "password", "then")
		mustListAgain(t, c, before)
	})
}

func TestAScheduleSkipsWhatHasNotChangedAndKeepsTheNewest(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev", "--secrets=false")
	for schedule, why := range map[string]string{"61 * * * *": "above maximum", "@every 1s": "at least 10s", "0 0 30 2 *": "never comes"} {
		w.Patch(t, "dev", `{"snapshots":{"schedule":"`+schedule+`"}}`)
		stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionSnapshotsScheduled, v1alpha1.ReasonInvalidSchedule), why)
	}
	w.Kubectl("slipway", "snapshot", "dev", "by-hand").Run(t)
	w.Patch(t, "dev", `{"snapshots":{"schedule":"@every 10s","keep":2}}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionSnapshotsScheduled, v1alpha1.ReasonScheduled)
	scheduled := func() (ready []string) {
		for _, s := range w.Snapshots(t, "-l", v1alpha1.CauseLabel+"="+v1alpha1.CauseSchedule) {
			if meta.IsStatusConditionTrue(s.Status.Conditions, v1alpha1.ConditionReady) {
				ready = append(ready, s.Name)
			}
		}
		return ready
	}
	stack.Eventually(t, "the first snapshot", func() error { return stack.Holds(len(scheduled()) > 0, "there is none") })
	all, first := sets.New[string](), scheduled()[0]
	w.Apply(t, stack.Manifest("waiting", "{from: {snapshot: "+first+"}, networking: {dnsDomain: other.local}}"))
	for n := 2; n <= 4; n++ {
		c.Kubectl("create", "configmap", fmt.Sprint("change-", n)).Run(t)
		stack.Eventually(t, "the next snapshot", func() error { return stack.Holds(all.Insert(scheduled()...).Len() >= n, "there were %v", all) })
	}
	w.Await(t, "condition=Ready", "snapshot", first) // a clone waits for it
	w.Kubectl("slipway", "delete", "waiting").Run(t)
	stack.Eventually(t, "the oldest to go", func() error {
		left := scheduled()
		return stack.Holds(len(left) == 2 && !slices.Contains(left, first), "there are %v", left)
	})

	// Its leases are renewed all the time, and are no change. A second count covers a change that was due.
	require.Never(t, func() bool { return all.Insert(scheduled()...).Len() > 5 }, 35*time.Second, 5*time.Second, "there were %v", all)

	w.Kubectl("slipway", "sleep", "dev").Run(t)
	asleep(t, w, shared, c)
	boots := starts(t, shared, c.ID())
	w.Kubectl("slipway", "snapshot", "dev", "asleep").Run(t)
	noProcess(t, shared, c.ID())
	require.Equal(t, boots, starts(t, shared, c.ID()))

	w.Kubectl("slipway", "delete", "dev").Run(t)
	w.Create(t, "heir", "--from-snapshot=asleep", "--secrets=false").Kubectl("get", "configmap", "change-4").Run(t)
	w.Await(t, "condition=Ready", "snapshot", "by-hand")
}
