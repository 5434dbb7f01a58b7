package datastore

import (
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/k3s-io/kine/pkg/server"
	logrustest "github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"slipway.dev/slipway/internal/pgtest"
)

func TestADatabasesSizeFollowsItsWrites(t *testing.T) {
	t.Parallel()
	store := openStore(t, emptyDatabase(t, pgtest.Start(t)))
	before, err := store.DiskBytes(t.Context())
	require.NoError(t, err)
	value := make([]byte, 1<<20)
	rand.Read(value)
	store.put(t, "/large", value)
	after, err := store.DiskBytes(t.Context())
	require.NoError(t, err)
	require.Greater(t, after-before, int64(len(value)))
}

func TestTheSizeOfAnObject(t *testing.T) {
	const value = `{"a":{"b":1,"c":{}}}`
	const asJSON = 2*mapOverhead + fieldOverhead
	for path, overhead := range map[string]int{
		"configmaps/a/b.c":                          0,
		"pods/a/p":                                  (podFactor - 1) * len(value),
		"jobs/a/j":                                  (structFactor - 1) * len(value),
		"example.test/widgets/w":                    asJSON,
		definitions + "/widgets.example.test":       asJSON + definitionOverhead,
		definitions + "/stores.external-secrets.io": asJSON,
	} {
		key := "/registry/" + path
		want := objectOverhead + len(key) + len(value) + overhead
		require.EqualValues(t, want, sizeOf(key, len(value), []byte(value)), path)
	}
}

func TestTheUsageFollowsEachWrite(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		const configMap, widget = "/registry/configmaps/a/b.c", "/registry/example.test/widgets/a/w"
		ctx, store := t.Context(), openStore(t, source)
		empty := store.Tracker.Usage().Bytes
		requireAmounts := func(configMaps, widgets Amount) {
			t.Helper()
			require.Equal(t, configMaps, store.Tracker.AmountOf("configmaps"))
			require.Equal(t, widgets, store.Tracker.AmountOf("example.test/widgets"))
			require.Equal(t, empty+configMaps.Bytes+widgets.Bytes, store.Tracker.Usage().Bytes)
		}
		one := func(key string, bytes int64) Amount { return Amount{1, objectOverhead + int64(len(key)) + bytes} }

		const nested = `{"a":{"b":1,"c":{}}}`
		created := store.put(t, configMap, make([]byte, 60_000))
		store.put(t, widget, []byte("{}"))
		requireAmounts(one(configMap, 60_000), one(widget, 2))
		require.NoError(t, store.Update(ctx, configMap, []byte(nested)))
		require.NoError(t, store.Update(ctx, widget, []byte(nested)))
		configMaps, widgets := one(configMap, 20), one(widget, 20+2*mapOverhead+fieldOverhead)
		requireAmounts(configMaps, widgets)

		t.Log("writes whose conditions fail count for nothing")
		_, err := store.backend.Create(ctx, configMap, make([]byte, 100), 0)
		require.ErrorIs(t, err, server.ErrKeyExists)
		_, _, deleted, err := store.backend.Delete(ctx, configMap, created)
		require.NoError(t, err)
		require.False(t, deleted)
		requireAmounts(configMaps, widgets)

		store.Close()
		store = openStore(t, source)
		requireAmounts(configMaps, widgets)
		require.NoError(t, errors.Join(store.Delete(ctx, configMap), store.Delete(ctx, widget)))
		requireAmounts(Amount{}, Amount{})
	})
}

func TestConcurrentWritersStopAtTheLimit(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		store := openStore(t, source)
		store.Tracker.SetQuota(Quota{Bytes: 1_050_000, Reason: "the operator allows 1 MB"})
		var (
			writers sync.WaitGroup
			created atomic.Int64
		)
		for n := range 64 {
			writers.Go(func() {
				_, err := store.served().Create(t.Context(), fmt.Sprint("/k/", n), make([]byte, 100_000), 0)
				if err == nil {
					created.Add(1)
					return
				}
				assert.ErrorContains(t, err, "as it holds 1.1 MB and the operator allows 1 MB")
			})
		}
		writers.Wait()
		require.EqualValues(t, 11, created.Load())
	})
}

func priorityByKey(key string, _ []byte) Priority {
	return map[string]Priority{"system": System, "exempt": Exempt}[resourceOf(key)]
}

func TestWhichWritesFit(t *testing.T) {
	const limit = 10_000_000
	for name, tc := range map[string]struct {
		resource     string
		created      bool
		over, growth int64
		want         bool
	}{
		"the write that fills it":        {"pods", true, -1, 1_500_000, true},
		"one that would go far beyond":   {"pods", true, -1, lastWriteCeiling + 2, false},
		"a create":                       {"pods", true, 0, 1, false},
		"a small addition":               {"pods", false, 0, maxAddition, true},
		"a large addition":               {"pods", false, 0, maxAddition + 1, false},
		"an addition with no reserve":    {"pods", false, smallUpdateCeiling, 1, false},
		"an update of the same size":     {"pods", false, 10 * limit, 0, true},
		"an update that frees space":     {"pods", false, 10 * limit, -1, true},
		"a system write":                 {"system", true, smallUpdateCeiling, 100_000, true},
		"a system write with no reserve": {"system", true, systemCeiling, 1, false},
		"an exempt write":                {"exempt", true, 10 * limit, 1000, true},
	} {
		usage := Usage{limit + tc.over, Quota{Bytes: limit, Priority: priorityByKey}}
		w := &write{key: "/registry/" + tc.resource + "/a", created: tc.created, growth: Amount{Bytes: tc.growth}}
		require.Equal(t, tc.want, fits(usage, limit, w), name)
		require.True(t, fits(Usage{Bytes: usage.Bytes}, 0, w), "%s, with no quota", name)
	}
}

func TestTheReserveIsGivenOnce(t *testing.T) {
	file := emptyFile(t)
	store, count := openStore(t, file), 0
	// fill reopens the datastore with a limit, and returns how many MB of system objects it then takes.
	fill := func(limit int64) (megabytes int) {
		store.Close()
		store = openStore(t, file)
		store.Tracker.SetQuota(Quota{Bytes: limit, Priority: priorityByKey})
		for ; megabytes < 20; megabytes++ {
			count++
			key, value := fmt.Sprint("/registry/system/", count), make([]byte, 990_000/structFactor)
			if _, err := store.served().Create(t.Context(), key, value, 0); err != nil {
				require.ErrorIs(t, err, ErrFull)
				break
			}
		}
		return megabytes
	}
	require.Equal(t, 10, fill(6_000_000))
	require.Zero(t, fill(6_000_000))
	require.Equal(t, 4, fill(1_000_000), "a datastore that is far over its limit has a reserve too")
}

func TestAFullDatastoreAnswersAFailedConditionAsUsual(t *testing.T) {
	ctx, store := t.Context(), openStore(t, emptyFile(t))
	small := store.put(t, "/k", nil)
	large := make([]byte, 2*maxAddition)
	require.NoError(t, store.Update(ctx, "/k", large))
	store.Tracker.SetQuota(Quota{Bytes: 1})

	_, err := store.served().Create(ctx, "/k", nil, 0)
	require.ErrorIs(t, err, server.ErrKeyExists)
	_, current, updated, err := store.served().Update(ctx, "/k", large, small, 0)
	require.NoError(t, err)
	require.False(t, updated)
	_, _, _, err = store.served().Update(ctx, "/k", make([]byte, 4*maxAddition), current.ModRevision, 0)
	require.ErrorIs(t, err, ErrFull)
}

func TestARefusalReachesTheAPIServerAndNotTheLog(t *testing.T) {
	logged := logrustest.NewGlobal()
	onBothDrivers(t, func(t *testing.T, source Source) {
		store := openStore(t, source)
		store.Tracker.SetQuota(Quota{Bytes: 1, Reason: "there is a limit"})
		key := []byte("/refused")
		_, err := etcdserverpb.NewKVClient(dial(t, store)).Txn(t.Context(), txn(key, 0, putOp(key)))
		require.Equal(t, codes.ResourceExhausted, status.Code(err))
		require.Equal(t, store.Tracker.Usage().Refusal().Error(), status.Convert(err).Message())
		for _, entry := range logged.AllEntries() {
			require.NotContains(t, entry.Message, string(key))
		}
	})
}

func TestACommitThatWasNotAcknowledgedIsFound(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		store := openStore(t, source)
		changes := store.served().Watch(t.Context(), 0)
		_, err := store.dialect.DB.ExecContext(t.Context(), `INSERT INTO kine
			(id, name, created, deleted, prev_revision, lease) SELECT max(id) + 1, '/registry/pods/a', 1, 0, 0, 0
			FROM kine`)
		require.NoError(t, err)
		store.put(t, "/registry/pods/b", nil)
		var keys []string
		for len(keys) < 2 {
			for _, event := range (<-changes.Eventc).Events {
				keys = append(keys, event.KV.Key)
			}
		}
		require.Equal(t, []string{"/registry/pods/a", "/registry/pods/b"}, keys)
		hasBoth := func() bool { return store.Tracker.AmountOf("pods").Objects == 2 }
		require.Eventually(t, hasBoth, time.Minute, stepDelay)
	})
}
