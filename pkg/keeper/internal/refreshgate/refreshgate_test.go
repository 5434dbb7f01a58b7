package refreshgate

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/keeper/internal/managed/managedtest"
)

// stored is a datastore of YAML manifests. Its keys lack the prefix that all of ESO's objects share.
type stored map[string]string

func (s stored) Each(_ context.Context, prefix string, each func(datastore.Entry)) error {
	for key, manifest := range s {
		if strings.HasPrefix("/registry/external-secrets.io/"+key, prefix) {
			value, err := yaml.YAMLToJSON([]byte(manifest))
			if err != nil {
				return err
			}
			each(datastore.Entry{Value: value})
		}
	}
	return nil
}

func manifest(spec string, age time.Duration, synced string) string {
	return fmt.Sprintf(`{apiVersion: external-secrets.io/v1, kind: ExternalSecret,
  metadata: {namespace: ns, name: a, generation: 2},
  spec: {%s}, status: {refreshTime: %q, syncedResourceVersion: %q}}`,
		spec, time.Now().Add(-age).Format(time.RFC3339), synced)
}

func TestOnlyWhatESOWillRefreshIsOverdue(t *testing.T) {
	const day = 24 * time.Hour
	for externalSecret, want := range map[string]bool{
		manifest("refreshInterval: 1h", day, "2-x"):                                 true,
		manifest("refreshInterval: 1h", 0, "2-x"):                                   false,
		manifest("refreshInterval: 1h", 0, "1-x"):                                   true,
		manifest("refreshInterval: 0s", day, "2-x"):                                 false,
		manifest("refreshInterval: 0s", 0, ""):                                      true,
		manifest("refreshInterval: soon", day, "2-x"):                               false,
		manifest("refreshInterval: 1h, refreshPolicy: CreatedOnce", day, "1-x"):     false,
		manifest("refreshInterval: 1h, refreshPolicy: OnChange", day, "2-x"):        false,
		manifest("refreshInterval: 1h, refreshPolicy: OnChange", 0, "1-x"):          true,
		manifest("refreshInterval: 1h, target: {creationPolicy: None}", day, "2-x"): false,
		manifest("refreshInterval: 1h, secretStoreRef: {name: other}", day, "2-x"):  false,
	} {
		gate, err := Find(t.Context(), stored{
			"externalsecrets/ns/a":  externalSecret,
			"secretstores/ns/other": "{metadata: {namespace: ns, name: other}, spec: {controller: other}}",
		})
		require.NoError(t, err)
		require.Equal(t, want, gate != nil, externalSecret)
	}
}

// fixture is a cluster whose Secret ns/db is overdue.
type fixture struct {
	gate    *Gate
	objects dynamic.Interface
	names   metadata.Interface
	value   atomic.Value
}

const dbSpec = "refreshInterval: 1h, target: {name: db}"

func newFixture(t *testing.T) *fixture {
	externalSecret := manifest(dbSpec, 2*time.Hour, "2-x")
	gate, err := Find(t.Context(), stored{"externalsecrets/ns/a": externalSecret})
	require.NoError(t, err)
	w := &fixture{gate: gate}
	w.value.Store("old")
	w.objects, w.names = managedtest.New(t, []schema.GroupVersionResource{events}, externalSecret,
		"{apiVersion: v1, kind: Secret, metadata: {namespace: ns, name: db, labels: {app: db}}}")
	go gate.Run(t.Context(), w.objects)
	synctest.Wait()
	return w
}

// RoundTrip plays the apiserver.
func (w *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	if r.URL.Query().Has("forbidden") {
		answer.WriteHeader(http.StatusForbidden)
	}
	fmt.Fprint(answer, w.value.Load())
	return answer.Result(), nil
}

func (w *fixture) request(t *testing.T, method, path string) (value, warning string, held time.Duration) {
	start := time.Now()
	r, err := http.NewRequestWithContext(t.Context(), method, path, nil)
	require.NoError(t, err)
	resp, err := w.gate.Wrap(w, w.names).RoundTrip(r)
	require.NoError(t, err)
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body), resp.Header.Get("Warning"), time.Since(start)
}

func TestOnlyReadsOfAnOverdueSecretWaitForItsRefresh(t *testing.T) {
	const secrets = "GET /api/v1/namespaces/ns/secrets"
	for line, waits := range map[string]bool{
		secrets + "/db":                     true,
		secrets:                             true,
		"GET /api/v1/secrets":               true,
		secrets + "?labelSelector=app%3Ddb": true,
		secrets + "?watch=true":             true,
		secrets + "?watch=true&resourceVersion=7&sendInitialEvents=true&fieldSelector=metadata.name%3Ddb": true,

		secrets + "/other":                               false,
		secrets + "/db?forbidden":                        false,
		secrets + "?labelSelector=owner%3Dhelm":          false,
		secrets + "?fieldSelector=metadata.name%3Dother": false,
		secrets + "?watch=true&resourceVersion=7":        false,
		"GET /api/v1/namespaces/other/secrets":           false,
		"GET /api/v1/namespaces/ns/configmaps/db":        false,
		"DELETE /api/v1/namespaces/ns/secrets/db":        false,
	} {
		bubble.Test(t, func(t *testing.T) {
			w, refreshed := newFixture(t), managedtest.Object(t, manifest(dbSpec, 0, "2-x"))
			refresh := time.AfterFunc(time.Second, func() {
				w.value.Store("new")
				_, _ = w.objects.Resource(eso.ExternalSecrets).Namespace("ns").
					Update(t.Context(), refreshed, metav1.UpdateOptions{})
			})
			defer refresh.Stop()
			method, path, _ := strings.Cut(line, " ")
			value, warning, held := w.request(t, method, path)
			require.Empty(t, warning)
			if waits {
				require.Equal(t, "new 1s", fmt.Sprint(value, " ", held), line)
			} else {
				require.Zero(t, held, line)
			}
		})
	}
}

func TestAReadGetsTheOldValueAndAWarningIfNoRefreshComes(t *testing.T) {
	// The first Event is from before the sleep, and so ends no wait.
	for failsAt, want := range map[time.Duration]time.Duration{-time.Hour: MaxHold, time.Second: time.Second} {
		bubble.Test(t, func(t *testing.T) {
			w := newFixture(t)
			event := managedtest.Object(t, fmt.Sprintf(`{apiVersion: v1, kind: Event,
  metadata: {namespace: ns, name: e},
  involvedObject: {namespace: ns, name: a}, lastTimestamp: %q}`, time.Now().Add(failsAt).Format(time.RFC3339)))
			time.AfterFunc(failsAt, func() {
				_, _ = w.objects.Resource(events).Namespace("ns").Create(t.Context(), event, metav1.CreateOptions{})
			})
			value, warning, held := w.request(t, http.MethodGet, "/api/v1/namespaces/ns/secrets/db")
			require.Equal(t, "old", value)
			require.Contains(t, warning, "out of date")
			require.Equal(t, want, held)

			time.Sleep(time.Hour) // the bubble's clock
			_, warning, held = w.request(t, http.MethodGet, "/api/v1/namespaces/ns/secrets/db")
			require.Contains(t, warning, "out of date", "a later read is warned too")
			require.Zero(t, held)

			refreshed := managedtest.Object(t, manifest(dbSpec, 0, "2-x"))
			_, err := w.objects.Resource(eso.ExternalSecrets).Namespace("ns").
				Update(t.Context(), refreshed, metav1.UpdateOptions{})
			require.NoError(t, err)
			synctest.Wait()
			_, warning, _ = w.request(t, http.MethodGet, "/api/v1/namespaces/ns/secrets/db")
			require.Empty(t, warning)
		})
	}
}

func TestAnExternalSecretThatIsDeletedAtOnceHoldsNothing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		gate, err := Find(t.Context(), stored{"externalsecrets/ns/a": manifest(dbSpec, 2*time.Hour, "2-x")})
		require.NoError(t, err)
		objects, _ := managedtest.New(t, []schema.GroupVersionResource{events, eso.ExternalSecrets})
		start := time.Now()
		gate.Run(t.Context(), objects)
		require.Less(t, time.Since(start), time.Second)
		require.Empty(t, gate.pendingRefreshes())
	})
}
