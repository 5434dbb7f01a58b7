package kube

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/pkg/internal/bubble"
)

// versions maps names to resource versions.
type versions = map[string]string

// fakeServer answers with what a test has set.
type fakeServer struct {
	dynamic.ResourceInterface
	list    *unstructured.UnstructuredList
	err     error
	changes *watch.RaceFreeFakeWatcher
	// duringList is called once, after the next list has been read and before it is returned.
	duringList func()
}

func (s *fakeServer) List(context.Context, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	list, during := s.list, s.duringList
	s.duringList = nil
	if during != nil {
		during()
	}
	return list, s.err
}

func (s *fakeServer) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	s.changes = watch.NewRaceFreeFake()
	context.AfterFunc(ctx, s.changes.Stop)
	return s.changes, nil
}

func (s *fakeServer) setObjects(revision string, objects versions) {
	s.list = &unstructured.UnstructuredList{}
	s.list.SetResourceVersion(revision)
	for name, version := range objects {
		s.list.Items = append(s.list.Items, *rawObject(name, version))
	}
}

func (s *fakeServer) client() Client[corev1.ConfigMap] {
	return Client[corev1.ConfigMap]{kind: ConfigMaps, raw: s}
}

func rawObject(name, version string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetName(name)
	u.SetResourceVersion(version)
	return u
}

func newTestCache() (*Cache[corev1.ConfigMap], *fakeServer) {
	server := &fakeServer{}
	return NewCache(server.client(), func(_, _ *corev1.ConfigMap) {}), server
}

func versionsIn(cache *Cache[corev1.ConfigMap]) versions {
	found := versions{}
	for _, o := range cache.List() {
		found[o.Name] = o.ResourceVersion
	}
	return found
}

func assume(cache *Cache[corev1.ConfigMap], name, version string) {
	_, _ = cache.Assume(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}}, nil)
}

func captureLog(t *testing.T) *bytes.Buffer {
	var log bytes.Buffer
	before := slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return &log
}

func TestACacheFollowsARestoredServer(t *testing.T) {
	for name, revision := range map[string]string{"at its old revision": "10", "at a bumped revision": "1000"} {
		t.Run(name, func(t *testing.T) {
			cache, server := newTestCache()
			server.setObjects("20", versions{"changed": "13", "added": "14", "rewritten": "7"})
			require.NoError(t, cache.Refresh(t.Context()))

			restored := versions{"changed": "5", "deleted": "6", "rewritten": "7"}
			server.setObjects(revision, restored)
			for i := range server.list.Items {
				server.list.Items[i].SetUID("restored")
			}
			require.NoError(t, cache.Refresh(t.Context()))
			require.Equal(t, restored, versionsIn(cache))
			require.EqualValues(t, "restored", cache.Get("rewritten").UID, "a version can be used a second time")

			assume(cache, "changed", revision+"1")
			require.Equal(t, revision+"1", cache.Get("changed").ResourceVersion)
		})
	}
}

func TestASlowListUndoesNothingNewer(t *testing.T) {
	cache, server := newTestCache()
	server.setObjects("12", versions{"a": "11", "b": "6"})
	server.duringList = func() {
		assume(cache, "a", "13")
		assume(cache, "c", "14")
	}
	require.NoError(t, cache.Refresh(t.Context()))
	require.Equal(t, versions{"a": "13", "b": "6", "c": "14"}, versionsIn(cache))

	server.setObjects("16", versions{"a": "13", "b": "6", "brief": "15"})
	server.duringList = func() {
		server.setObjects("20", versions{"a": "17"})
		require.NoError(t, cache.Refresh(t.Context()))
	}
	require.NoError(t, cache.Refresh(t.Context()))
	require.Equal(t, versions{"a": "17"}, versionsIn(cache))

	assume(cache, "b", "18") // the answer to a write from before the deletion
	require.Equal(t, versions{"a": "17"}, versionsIn(cache))
}

func TestADeletionOutlastsASlowList(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cache, server := newTestCache()
		server.setObjects("10", versions{"a": "5"})
		go cache.Run(t.Context())
		synctest.Wait()
		server.duringList = func() {
			server.changes.Delete(rawObject("a", "11"))
			synctest.Wait()
		}
		require.NoError(t, cache.Refresh(t.Context()))
		require.Empty(t, cache.List())
	})
}

func TestACacheLogsAnOutageOnce(t *testing.T) {
	log := captureLog(t)
	bubble.Test(t, func(t *testing.T) {
		cache, server := newTestCache()
		server.err = apierrors.NewForbidden(ConfigMaps.Resource.GroupResource(), "", errors.New("no role"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		cache.Run(ctx)
	})
	require.Equal(t, 1, strings.Count(log.String(), "no role"), log.String())
}

func TestAnObjectThatCannotBeDecodedDoesNotVanish(t *testing.T) {
	log := captureLog(t)
	cache, server := newTestCache()
	server.setObjects("10", versions{"a": "5"})
	require.NoError(t, cache.Refresh(t.Context()))
	server.setObjects("20", versions{"a": "15"})
	server.list.Items[0].Object["data"] = "not a map"
	require.NoError(t, cache.Refresh(t.Context()))
	require.Equal(t, versions{"a": "5"}, versionsIn(cache))
	require.Contains(t, log.String(), "decode ConfigMap a")
}
