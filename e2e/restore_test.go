//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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

func snapshotManifest(name, cluster string) string {
	return fmt.Sprintf("{apiVersion: slipway.dev/v1alpha1, kind: Snapshot, metadata: {name: %s}, spec: {clusterName: %s}}\n", name, cluster)
}

// askForSnapshots creates ten Snapshots of the Cluster dev, and does not wait for them.
func askForSnapshots(t *testing.T, w stack.Workspace, prefix string) (names []string) {
	t.Helper()
	var manifests []string
	for i := range 10 {
		names = append(names, fmt.Sprint(prefix, "-", i))
		manifests = append(manifests, snapshotManifest(names[i], "dev"))
	}
	w.Kubectl("create", "-f", "-").With(strings.Join(manifests, "---\n")).Run(t)
	return names
}

// tokenOf returns a login with a new token of a service account.
func tokenOf(t *testing.T, c stack.Cluster, account string) stack.Login {
	t.Helper()
	return c.WithToken(t, strings.TrimSpace(c.Kubectl("create", "token", account).Run(t)))
}

// tokenIn returns a login with the token that a Secret holds.
func tokenIn(t *testing.T, c stack.Cluster, secret string) stack.Login {
	t.Helper()
	c.Await(t, "jsonpath={.data.token}", "secret", secret)
	return c.WithToken(t, c.Kubectl("get", "secret", secret, "-o", "go-template={{.data.token|base64decode}}").Run(t))
}

func tokenSecret(name, account string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: %s, annotations: {kubernetes.io/service-account.name: %s}}}\n", name, account)
}

// takenTimes returns when each of a workspace's Snapshots was taken. It reads the host's records, as a status has only
// whole seconds.
func takenTimes(t *testing.T, w stack.Workspace) map[string]time.Time {
	t.Helper()
	files, err := fs.Glob(os.DirFS(shared.Dir), "snapshots/*.json")
	stack.Must(t, err)
	times := map[string]time.Time{}
	for _, file := range files {
		var stored struct {
			Data struct {
				Owner    struct{ Workspace, Name string }
				Contents struct{ Taken time.Time }
			}
		}
		content, err := os.ReadFile(filepath.Join(shared.Dir, file))
		if err == nil && json.Unmarshal(content, &stored) == nil && stored.Data.Owner.Workspace == w.Path { // others come and go
			times[stored.Data.Owner.Name] = stored.Data.Contents.Taken
		}
	}
	require.Len(t, times, len(w.Snapshots(t)))
	return times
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
	c.Kubectl("create", "serviceaccount", "fired").Run(t)
	c.Apply(t, tokenSecret("leaked", "default")+"---\n"+tokenSecret("safe", "default")+"---\n{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: mine}}")
	fired, leaked := tokenOf(t, c, "fired"), tokenIn(t, c, "leaked")
	stayers := []stack.Login{tokenOf(t, c, "default"), tokenIn(t, c, "safe")}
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
	c.Kubectl("delete", "secret/db", "secret/leaked", "serviceaccount/fired", "lease/mine").Run(t)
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
	c.Kubectl("get", "lease", "mine").Run(t)
	refused(t, fired)
	refused(t, leaked)
	for _, login := range append(stayers, tokenOf(t, c, "fired"), tokenIn(t, c, "leaked")) {
		login.Kubectl("auth", "whoami").Run(t)
	}
	controllersAct(t, c, "after")

	t.Run("a request is served once", func(t *testing.T) {
		first, err := json.Marshal(w.Get(t, "dev").Spec.Restore)
		stack.Must(t, err)
		w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
		w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
		w.Patch(t, "dev", `{"restore":null}`)
		w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)
		w.Patch(t, "dev", `{"restore":`+string(first)+`}`)
		w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestoreSkipped)
		c.Kubectl("get", "namespace", "after").Run(t)
	})

	t.Run("it can be undone, and waits for the Snapshots that were asked for before it", func(t *testing.T) {
		undo := w.Snapshots(t, "-l", v1alpha1.CauseLabel+"="+v1alpha1.CauseRestore)
		require.Len(t, undo, 1)
		require.WithinDuration(t, time.Now().Add(7*24*time.Hour), undo[0].Status.ExpiresAt.Time, time.Hour)
		earlier := askForSnapshots(t, w, "earlier")
		w.Patch(t, "dev", `{"restore":{"snapshot":"`+undo[0].Name+`","requestedAt":"undo"}}`)
		w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
		w.Patch(t, "dev", `{"restore":{"snapshot":"then"}}`) // as a manifest with no requestedAt is applied again
		w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestoreSkipped)
		c.Kubectl("get", "configmap", "later").Run(t)
		c.Kubectl("get", "namespace", "after").Fails(t, "NotFound")

		w.Await(t, "condition=Ready", append([]string{"snapshot"}, earlier...)...)
		records, taken := takenTimes(t, w), time.Time{}
		for name, at := range records {
			if strings.Contains(name, "before-restore") && at.After(taken) {
				taken = at
			}
		}
		for _, name := range earlier {
			require.True(t, records[name].Before(taken), "%s was taken after the restore had begun", name)
		}
	})

	t.Run("it brings back a datastore that is lost", func(t *testing.T) {
		_, before := configMaps(t, c.Login)
		stack.Must(t, os.RemoveAll(filepath.Join(shared.ClusterDir(c.ID()), "data")))
		w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonDataMissing)
		w.Kubectl("slipway", "snapshot", "dev", "of-nothing").Fails(t, "missing or damaged")
		w.Kubectl("slipway", "restore", "dev", "snapshot/then").Run(t)
		awaitSnapshot(t, w, "of-nothing", v1alpha1.ReasonNotTaken)
		awaitValue(t, c, "db", "password", "then")
		mustListAgain(t, c, before)
	})
}

func TestAScheduleSkipsWhatHasNotChangedAndKeepsTheNewest(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev", "--secrets=false")
	w.Patch(t, "dev", `{"restore":{"snapshot":"asleep"}}`) // there is none until near the end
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

	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestoreFailed), "within a minute")
	w.Kubectl("slipway", "sleep", "dev").Run(t)
	asleep(t, w, shared, c)
	boots := starts(t, shared, c.ID())
	w.Kubectl("slipway", "snapshot", "dev", "asleep").Run(t)
	noProcess(t, shared, c.ID())
	require.Equal(t, boots, starts(t, shared, c.ID()))
	w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestoreFailed)

	w.Kubectl("slipway", "delete", "dev").Run(t)
	w.Create(t, "heir", "--from-snapshot=asleep", "--secrets=false").Kubectl("get", "configmap", "change-4").Run(t)
	w.Await(t, "condition=Ready", "snapshot", "by-hand")
}
