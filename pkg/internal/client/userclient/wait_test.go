package userclient

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
)

const stuckMessage = "the object is stuck"

var dev = metav1.ObjectMeta{Name: "dev"}

// newStaticWorkspace returns a workspace in which every kind has one object, dev, whose status never changes. It sends
// each write to the channel, as its method and its body.
func newStaticWorkspace(t *testing.T, status string) (*Workspace, chan string) {
	t.Helper()
	writes := make(chan string, 100)
	object := `{"apiVersion":"v1","kind":"Thing","metadata":{"name":"dev"},"spec":{"ttl":"1m"},"status":` + status + "}"
	return newTestWorkspace(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodGet:
			body, _ := io.ReadAll(r.Body)
			writes <- r.Method + " " + string(body)
			fmt.Fprint(w, object)
		case r.FormValue("watch") != "":
			<-r.Context().Done()
		default:
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"ThingList","items":[%s]}`, object)
		}
	}), writes
}

func notReady(reason string) string {
	return fmt.Sprintf(`{"id":"x","conditions":[{"type":"Ready","status":"False","reason":%q,"message":%q}]}`,
		reason, stuckMessage)
}

func TestAWaitOutlastsTransientReasons(t *testing.T) {
	for name, c := range map[string]struct {
		reasons      []string
		wantProgress bool
		wait         func(context.Context, *Workspace, io.Writer) error
	}{
		"create": {
			reasons: []string{
				v1alpha1.ReasonPolicyLimit, v1alpha1.ReasonNoHost, v1alpha1.ReasonHostLost, v1alpha1.ReasonMoving,
				v1alpha1.ReasonDatastoreUnavailable,
			},
			wantProgress: true,
			wait: func(ctx context.Context, w *Workspace, out io.Writer) error {
				_, err := w.Clusters.WaitForReady(ctx, &v1alpha1.Cluster{ObjectMeta: dev}, out)
				return err
			},
		},
		"snapshot": {
			reasons:      []string{v1alpha1.ReasonPolicyLimit},
			wantProgress: true,
			wait: func(ctx context.Context, w *Workspace, out io.Writer) error {
				_, err := w.Snapshots.WaitForReady(ctx, &v1alpha1.Snapshot{ObjectMeta: dev}, out)
				return err
			},
		},
		"delete": {
			reasons: []string{v1alpha1.ReasonHostLost, v1alpha1.ReasonDatastoreUnavailable},
			wait: func(ctx context.Context, w *Workspace, _ io.Writer) error {
				return w.Clusters.WaitForDeletion(ctx, &v1alpha1.Cluster{ObjectMeta: dev})
			},
		},
	} {
		for _, reason := range c.reasons {
			bubble.Test(t, func(t *testing.T) {
				w, _ := newStaticWorkspace(t, notReady(reason))
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				var progress strings.Builder
				require.ErrorContains(t, c.wait(ctx, w, &progress), stuckMessage, "%s, %s", name, reason)
				require.Error(t, ctx.Err(), "%s gave up on %s before its timeout", name, reason)
				if c.wantProgress {
					require.Contains(t, progress.String(), stuckMessage, "%s, %s", name, reason)
				}
			})
		}
	}
}

func TestAWaitFailsIfTheObjectIsReplaced(t *testing.T) {
	w, _ := newStaticWorkspace(t, `{"conditions":[{"type":"Ready","status":"True"}]}`)
	earlier := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "dev", UID: "earlier"}}
	_, err := w.Clusters.WaitForReady(t.Context(), earlier, io.Discard)
	require.ErrorIs(t, err, ErrDeleted)
}

func TestASlowSecretStoreOnlyDelaysReady(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		w, _ := newStaticWorkspace(t, `{"phase":"Ready","conditions":[{"type":"Ready","status":"True"},
			{"type":"SecretsReady","status":"False","reason":"Starting","message":"slow"}]}`)
		var progress strings.Builder
		_, err := w.Clusters.WaitForReady(t.Context(), &v1alpha1.Cluster{ObjectMeta: dev}, &progress)
		require.NoError(t, err)
		require.Equal(t, secretsTimeout, time.Since(w.startTime))
		require.Contains(t, progress.String(), "warning: there is no secret store yet: slow")
	})
}

func TestATTLAboveThePolicyFailsAtOnceAndLeavesNothing(t *testing.T) {
	w, writes := newStaticWorkspace(t, notReady(v1alpha1.ReasonPolicyLimit))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, _, credentialErr := w.Credentials.Issue(ctx, "dev", v1alpha1.RoleView, 0)
	_, _, tokenErr := w.JoinTokens.Issue(ctx, "dev", time.Hour)

	require.NoError(t, ctx.Err())
	require.Len(t, writes, 4)
	for _, err := range []error{credentialErr, tokenErr} {
		require.ErrorContains(t, err, stuckMessage)
		require.Regexp(t, "^POST", <-writes)
		require.Regexp(t, "^DELETE", <-writes)
	}
}
