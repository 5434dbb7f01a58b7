package content

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/helm"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/managed/managedtest"
)

// env is a cluster in memory, and a Helm that keeps its revisions there as the real one does.
type env struct {
	*testing.T
	clients managed.Clients
	desired *latest.Value[*state.Cluster]
	status  *latest.Value[state.ContentStatus]

	mu    sync.Mutex
	calls []string
	// outcome ends an install. awake counts the calls of Begin that have not ended.
	outcome func(context.Context) error
	awake   int
}

func newEnv(t *testing.T) *env {
	dynamic, metadata := managedtest.New(t, []schema.GroupVersionResource{kube.Secrets.Resource})
	e := &env{
		T: t, clients: managed.Clients{Dynamic: dynamic, Metadata: metadata},
		desired: latest.New(&state.Cluster{}), status: latest.New(state.ContentStatus{}),
	}
	e.endInstallsWith(nil)
	return e
}

func (e *env) locked(do func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	do()
}

func (e *env) endInstallsWith(err error) {
	e.locked(func() { e.outcome = func(context.Context) error { return err } })
}

func (e *env) revisions() kube.Client[corev1.Secret] {
	return kube.Secrets.In(e.clients.Dynamic, "default")
}

func (e *env) Install(ctx context.Context, release state.HelmRelease, _ bool) error {
	var outcome func(context.Context) error
	e.locked(func() { e.calls, outcome = append(e.calls, "install "+release.Name), e.outcome })
	if old, err := e.revisions().Get(ctx, release.Name); err == nil && old.Labels["status"] == "pending-install" {
		return errors.New("another operation is in progress")
	}
	revision := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Name:   release.Name,
		Labels: map[string]string{"owner": "helm", "name": release.Name, "status": "pending-install"},
	}}
	_, _ = e.revisions().Create(ctx, revision) // an upgrade has one already
	err := outcome(ctx)
	if ctx.Err() == nil {
		revision.Labels["status"] = "ended"
		_, _ = e.revisions().Update(ctx, revision)
	}
	return err
}

func (e *env) Uninstall(ctx context.Context, release state.HelmRelease) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	e.locked(func() { e.calls = append(e.calls, "uninstall "+release.Name) })
	return e.revisions().Delete(ctx, release.Name, "")
}

// start starts a session's Installer.
func (e *env) start() (stop func()) {
	installer := &Installer{
		Desired: e.desired, Clients: e.clients, Helm: e, Report: e.status.Set,
		Begin: func(context.Context) func() {
			e.locked(func() { e.awake++ })
			return func() { e.locked(func() { e.awake-- }) }
		},
	}
	ctx, cancel := context.WithCancel(e.Context())
	go installer.Run(ctx)
	return func() {
		cancel()
		synctest.Wait()
	}
}

func (e *env) want(releases ...state.HelmRelease) {
	e.desired.Set(&state.Cluster{Helm: "helm", Template: &state.Template{Releases: releases}})
}

// expect checks the status, and Helm's calls since the last expect.
func (e *env) expect(reason string, calls ...string) {
	e.Helper()
	time.Sleep(2 * quickRetryDelay)
	synctest.Wait()
	status := e.status.Load()
	require.Equal(e, reason, status.Reason, status.Message)
	require.Equal(e, e.desired.Load().Template.ContentDigest(), status.Digest)
	e.locked(func() {
		require.Equal(e, calls, e.calls)
		require.Equal(e, reason == v1alpha1.ReasonInstallingContent, e.awake > 0, "whether the cluster is kept awake")
		e.calls = nil
	})
}

func chart(name, version string) state.HelmRelease {
	return state.HelmRelease{Name: name, Namespace: "default", Chart: &state.Chart{Version: version}}
}

func TestEachReleaseIsInstalledOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		e := newEnv(t)
		stop := e.start()
		e.want(chart("b", "1"), chart("a", "1"))
		e.expect(v1alpha1.ReasonApplied, "install b", "install a")
		e.want(chart("b", "1"), chart("a", "2"))
		e.expect(v1alpha1.ReasonApplied, "install a")
		stop()
		stop = e.start()
		e.expect(v1alpha1.ReasonApplied)

		t.Log("a restore brings back a cluster from before the install")
		stop()
		require.NoError(t, kube.ConfigMaps.In(e.clients.Dynamic, "kube-system").Delete(t.Context(), ledgerName, ""))
		e.start()
		e.expect(v1alpha1.ReasonApplied, "install b", "install a")
	})
}

func TestAnInterruptedInstallIsResumed(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		e := newEnv(t)
		e.outcome = func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}
		stop := e.start()
		e.want(chart("a", "1"))
		e.expect(v1alpha1.ReasonInstallingContent, "install a")
		stop()
		require.Equal(t, v1alpha1.ReasonInstallingContent, e.status.Load().Reason, "a sleep is not a failure")

		e.endInstallsWith(nil)
		e.start()
		e.expect(v1alpha1.ReasonApplied, "install a")
	})
}

func TestGoingBackAfterAFailedUpgradeRunsHelm(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		e := newEnv(t)
		e.start()
		e.want(chart("a", "1"))
		e.expect(v1alpha1.ReasonApplied, "install a")
		e.endInstallsWith(errors.New("refused"))
		e.want(chart("a", "2"))
		e.expect(v1alpha1.ReasonInstallFailed, "install a", "install a")

		e.endInstallsWith(nil)
		e.want(chart("a", "1"))
		e.expect(v1alpha1.ReasonApplied, "install a")
	})
}

func TestOnlyAChartsFirstInstallIsUndone(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		e := newEnv(t)
		e.endInstallsWith(errors.New("refused"))
		e.start()
		e.want(chart("a", "1"), chart("later", "1"))
		e.expect(v1alpha1.ReasonInstallFailed, "install a", "uninstall a", "install a", "uninstall a")
		require.Equal(t, "install a: refused", e.status.Load().Message)

		e.endInstallsWith(nil)
		time.Sleep(minRetryDelay)
		e.expect(v1alpha1.ReasonApplied, "install a", "install later")

		e.endInstallsWith(errors.New("refused"))
		e.want(chart("a", "2"))
		e.expect(v1alpha1.ReasonInstallFailed, "install a", "install a")
		e.want(state.HelmRelease{Name: "objects", Namespace: "default", Manifests: "{}"})
		e.expect(v1alpha1.ReasonInstallFailed, "install objects", "install objects")

		e.endInstallsWith(fmt.Errorf("%w: open /host/path", helm.ErrSandbox))
		retry := *e.desired.Load().Template
		retry.Request.UpdatedAt = "now"
		e.desired.Set(&state.Cluster{Helm: "helm", Template: &retry})
		e.expect(v1alpha1.ReasonHostError, "install objects", "install objects")
		require.NotContains(t, e.status.Load().Message, "/host/path")
	})
}
