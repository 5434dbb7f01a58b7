package userclient

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
)

const obstacle = "something stands in the way"

// heldBack returns a workspace where every object is for ever not Ready, for one reason.
func heldBack(t *testing.T, reason string) (_ *Workspace, deletions *atomic.Int32) {
	t.Helper()
	deletions = new(atomic.Int32)
	object := fmt.Sprintf(`{"apiVersion":"v1","kind":"Thing","metadata":{"name":"dev"},
		"status":{"id":"x","conditions":[{"type":"Ready","status":"False","reason":%q,"message":%q}]}}`, reason, obstacle)
	kcp := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.Method == http.MethodDelete:
			deletions.Add(1)
		case r.Method == http.MethodPost:
			fmt.Fprint(w, object)
		case r.FormValue("watch") != "":
			<-r.Context().Done()
		default:
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"ThingList","items":[%s]}`, object)
		}
	}))
	t.Cleanup(kcp.Close)
	w, err := Enter(&rest.Config{Host: kcp.URL + "/clusters/root"})
	if err != nil {
		t.Fatal(err)
	}
	return w, deletions
}

func TestWhatGoesOnByItselfIsWaitedFor(t *testing.T) {
	dev := metav1.ObjectMeta{Name: "dev"}
	check := func(name, reason string, shows bool, wait func(context.Context, *Workspace, io.Writer) error) {
		t.Run(name+"/"+reason, func(t *testing.T) {
			t.Parallel()
			w, _ := heldBack(t, reason)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			var progress strings.Builder
			if err := wait(ctx, w, &progress); ctx.Err() == nil || !strings.Contains(fmt.Sprint(err), obstacle) {
				t.Errorf("want a timeout with the message, got %v", err)
			}
			if shows && !strings.Contains(progress.String(), obstacle) {
				t.Errorf("want the message as progress, got %q", &progress)
			}
		})
	}
	for _, reason := range []string{v1alpha1.ReasonPolicyLimit, v1alpha1.ReasonNoHost, v1alpha1.ReasonHostLost, v1alpha1.ReasonMoving, v1alpha1.ReasonDatastoreUnavailable} {
		check("create", reason, true, func(ctx context.Context, w *Workspace, progress io.Writer) error {
			_, err := w.AwaitReady(ctx, &v1alpha1.Cluster{ObjectMeta: dev}, progress)
			return err
		})
	}
	check("snapshot", v1alpha1.ReasonPolicyLimit, true, func(ctx context.Context, w *Workspace, progress io.Writer) error {
		_, err := w.AwaitStored(ctx, &v1alpha1.Snapshot{ObjectMeta: dev}, progress)
		return err
	})
	for _, reason := range []string{v1alpha1.ReasonHostLost, v1alpha1.ReasonDatastoreUnavailable} {
		check("delete", reason, false, func(ctx context.Context, w *Workspace, _ io.Writer) error {
			return w.AwaitGone(ctx, &v1alpha1.Cluster{ObjectMeta: dev})
		})
	}
}

func TestTooLongALifeFailsAtOnceAndLeavesNothing(t *testing.T) {
	w, deletions := heldBack(t, v1alpha1.ReasonPolicyLimit)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, _, credential := w.NewCredential(ctx, "dev", v1alpha1.RoleView, 0)
	_, _, token := w.Invite(ctx, "dev", time.Hour)
	for _, err := range []error{credential, token} {
		if ctx.Err() != nil || !strings.Contains(fmt.Sprint(err), obstacle) {
			t.Errorf("want the message at once, got %v", err)
		}
	}
	if n := deletions.Load(); n != 2 {
		t.Errorf("%d of the 2 objects were deleted", n)
	}
}
