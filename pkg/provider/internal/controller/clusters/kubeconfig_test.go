package clusters

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const lifetime = 3 * time.Hour

// newPass returns a pass over a cluster on disk, in a fake workspace whose cache is always behind.
func newPass(t *testing.T) (*pass, *fake.FakeDynamicClient) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	config := Config{
		KCP: &kcpwatch.Watcher{}, Hosts: &hosts.Registry{}, Policies: &policies.Controller{}, Keepers: keeperlink.Client{Dir: dir},
		Names: &Names{}, KubeconfigLifetime: lifetime, Catalog: &catalog.Catalog{},
	}
	config.Snapshots, err = snapshots.NewController(snapshots.Config{KCP: config.KCP, Hosts: config.Hosts, Policies: config.Policies, Dir: dir})
	require.NoError(t, err)
	c, err := NewController(config)
	require.NoError(t, err)
	t.Cleanup(func() {
		c.queue.ShutDown()
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		config.Snapshots.Run(ended) // which stops its queues
	})
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
		kube.Snapshots.Resource: "SnapshotList", kube.Credentials.Resource: "CredentialList",
		kube.JoinTokens.Resource: "JoinTokenList", kube.NodePools.Resource: "NodePoolList",
	})
	p := &pass{
		Controller: c,
		object:     &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "dev", UID: "uid"}},
		record:     &state.Cluster{ID: state.NewID()},
		workspace: &kcpwatch.Workspace{
			Client: client, Accepted: []schema.GroupResource{kube.Secrets.Resource.GroupResource()},
			CachedSecret: func(v1alpha1.SecretReference) *corev1.Secret { return nil },
		},
	}
	require.NoError(t, c.records.create(t.Context(), p.record))
	return p, client
}

func ensured(t *testing.T, p *pass) {
	v, err := p.ensureKubeconfig(t.Context())
	require.NoError(t, err)
	require.Equal(t, v1alpha1.ReasonIssued, v.Reason)
}

func listedOnDisk(t *testing.T, p *pass) []state.Credential {
	record, err := p.records.dir.Cluster(p.record.ID).Load()
	require.NoError(t, err)
	return record.Credentials
}

func TestARenewalLeavesTheOldCertificateUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := newPass(t)
		for _, step := range []struct {
			after  time.Duration
			listed int
		}{{0, 1}, {lifetime*2/3 - time.Second, 1}, {time.Second, 2}, {lifetime / 3, 1}} {
			time.Sleep(step.after) // the bubble's clock, which takes no time
			ensured(t, p)
			require.Len(t, listedOnDisk(t, p), step.listed)
		}
	})
}

func TestAFailingWriteLeavesNoCertificateBehind(t *testing.T) {
	p, client := newPass(t)
	client.PrependReactor("create", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) {
		require.Len(t, listedOnDisk(t, p), 1, "it has to work before it can be read")
		return true, nil, errors.New("quota")
	})
	for range 3 {
		v, err := p.ensureKubeconfig(t.Context())
		require.ErrorContains(t, err, "quota")
		require.Equal(t, v1alpha1.ReasonWriteFailed, v.Reason)
	}
	require.Empty(t, listedOnDisk(t, p))
}

func TestWhatAKilledProviderListedIsRevoked(t *testing.T) {
	p, _ := newPass(t)
	ensured(t, p)
	delivered := listedOnDisk(t, p)[0]
	superseded, undelivered := delivered, delivered
	superseded.Fingerprint, superseded.Series = "superseded", "earlier"
	undelivered.Fingerprint = "undelivered"
	require.NoError(t, p.setCredentials(t.Context(), []state.Credential{superseded, delivered, undelivered}))

	ensured(t, p)
	require.Equal(t, []state.Credential{delivered}, listedOnDisk(t, p))
}

func TestAnEditedSecretIsPutBack(t *testing.T) {
	p, client := newPass(t)
	secrets := kube.Secrets.In(client, "default")
	ensured(t, p)
	original, err := secrets.Get(t.Context(), "dev-kubeconfig")
	require.NoError(t, err)
	edited := original.DeepCopy()
	edited.Data[v1alpha1.KubeconfigValueKey] = []byte("edited")
	_, err = secrets.Update(t.Context(), edited)
	require.NoError(t, err)

	ensured(t, p)
	now, err := secrets.Get(t.Context(), "dev-kubeconfig")
	require.NoError(t, err)
	require.Equal(t, original.Data, now.Data)
}

func TestOnlyTheKubeconfigsThatAreValidAtADeletionAreKept(t *testing.T) {
	p, client := newPass(t)
	ensured(t, p)
	kept, err := p.unrevokedKubeconfigs(t.Context())
	require.NoError(t, err)
	require.Equal(t, listedOnDisk(t, p), kept)

	p.object.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-watchDelay)))
	// The provider sees the Cluster's deletion before it has acted on the Secret's.
	require.NoError(t, kube.Secrets.In(client, "default").Delete(t.Context(), "dev-kubeconfig", ""))
	kept, err = p.unrevokedKubeconfigs(t.Context())
	require.NoError(t, err)
	require.Empty(t, kept)
}

func TestAnUndeletedKubeconfigWorksUntilTheNewSecretIsDeleted(t *testing.T) {
	p, client := newPass(t)
	secrets := kube.Secrets.In(client, "default")
	ensured(t, p)
	old := listedOnDisk(t, p)[0]
	require.NoError(t, secrets.Delete(t.Context(), "dev-kubeconfig", ""))
	kept := &state.Snapshot{Spec: &v1alpha1.ClusterSpec{}, Last: state.LastState{Credentials: p.record.Credentials}}
	require.NoError(t, p.setCredentials(t.Context(), undeletedRecord(kept, p.object).Credentials))

	for range 2 {
		ensured(t, p)
		require.Len(t, listedOnDisk(t, p), 2)
		require.Equal(t, old, listedOnDisk(t, p)[0])
	}
	require.NoError(t, secrets.Delete(t.Context(), "dev-kubeconfig", ""))
	ensured(t, p)
	require.Len(t, listedOnDisk(t, p), 1)
	require.NotEqual(t, old.Fingerprint, listedOnDisk(t, p)[0].Fingerprint)
}
