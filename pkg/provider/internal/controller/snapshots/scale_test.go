package snapshots

import (
	"flag"
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

var few = flag.Int("few", 20, "the smaller number of snapshots in a test of scale")

// allocationsOf counts what the whole process allocates during do. Unlike its time, that does not depend on the
// machine's load.
func allocationsOf(t *testing.T, do func()) uint64 {
	var before, after runtime.MemStats
	var start, end syscall.Rusage
	runtime.GC()
	runtime.ReadMemStats(&before)
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &start))
	do()
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &end))
	runtime.ReadMemStats(&after)
	bytes := after.TotalAlloc - before.TotalAlloc
	t.Logf("%d kB in %s of processor time, with a heap of %d kB", bytes>>10,
		time.Duration(end.Utime.Nano()+end.Stime.Nano()-start.Utime.Nano()-start.Stime.Nano()), before.HeapAlloc>>10)
	return bytes
}

// addRecord adds the record of a snapshot that is in the store.
func (e *env) addRecord(record *state.Snapshot) {
	record.ID, record.ClusterName, record.Owner.LogicalCluster = state.NewID(), "dev", "team"
	record.Store, record.Stored, record.Contents.Taken = e.settings.Store, true, time.Now().UTC()
	require.NoError(e.t, e.controller.Data.Records.Add(record))
}

// The test is not parallel, because it measures the process.
func TestOneMoreSnapshotCostsLittleMoreAmongTenTimesAsMany(t *testing.T) {
	const rounds = 5
	for name, add := range map[string]func(e *env, name string){
		"Snapshots": func(e *env, name string) {
			e.addRecord(&state.Snapshot{Owner: state.Owner{Name: name}})
			adoptsRecord := map[string]string{v1alpha1.CauseLabel: v1alpha1.CauseRecovery}
			kcptest.Create(e.t, e.snapshots, &v1alpha1.Snapshot{
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: adoptsRecord},
				Spec:       v1alpha1.SnapshotSpec{ClusterName: "dev"},
			})
		},
		"deleted clusters": func(e *env, _ string) {
			e.addRecord(&state.Snapshot{Spec: &v1alpha1.ClusterSpec{}, Expires: time.Now().Add(time.Hour).UTC()})
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				e := &env{t: t, kcp: kcptest.New(t), retention: retention}
				e.snapshots = kube.Snapshots.On(e.kcp.Bind("team"))
				e.settings = state.SnapshotSettings{Store: t.TempDir()}
				e.host = e.startHost(kcptest.HostOptions{})

				var costs []uint64
				count := 0
				for _, size := range []int{*few, 10 * *few} {
					for ; count < size; count++ {
						if add(e, fmt.Sprint("old-", count)); count%50 == 0 {
							settle()
						}
					}
					kcptest.Advance(retryTime)
					costs = append(costs, allocationsOf(t, func() {
						for n := range rounds {
							add(e, fmt.Sprint("new-", size, "-", n))
							settle()
						}
					}))
				}
				// The others are only looked up. Comparing the status of each would take over ten times as much.
				perOther := (int(costs[1]) - int(costs[0])) / (9 * *few) / rounds
				require.Less(t, perOther, 2000)
			})
		})
	}
}
