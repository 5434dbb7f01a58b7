package snapshots

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/recovery"
	"slipway.dev/slipway/pkg/internal/protocol/transfer"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// recorder is a ResponseWriter with deadlines, which never pass.
type recorder struct{ *httptest.ResponseRecorder }

func (recorder) SetReadDeadline(time.Time) error  { return nil }
func (recorder) SetWriteDeadline(time.Time) error { return nil }

func (h *host) request(method string, object *v1alpha1.Snapshot, ticket transfer.Ticket, body io.Reader) recorder {
	defer settle()
	return h.serve(method, object, ticket, body)
}

func (h *host) serve(method string, object *v1alpha1.Snapshot, ticket transfer.Ticket, body io.Reader) recorder {
	path := v1alpha1.SnapshotURLPath("team", object.Name, object.UID)
	request, response := httptest.NewRequestWithContext(h.t.Context(), method, path, body), httptest.NewRecorder()
	request.Header.Set(transfer.TicketHeader, string(ticket))
	h.controller.Transfers.ServeHTTP(recorder{response}, request)
	return recorder{response}
}

func (r recorder) require(t *testing.T, code int, message string) {
	t.Helper()
	require.Equal(t, code, r.Code, r.Body.String())
	require.Contains(t, r.Body.String(), message)
}

func (e *env) annotate(name, key, value string) {
	kcptest.Edit(e.t, e.snapshots, name, func(s *v1alpha1.Snapshot) {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value)
	})
	settle()
}

func (e *env) askToExport(name string) transfer.Ticket {
	ticket := transfer.NewTicket()
	e.annotate(name, ticket.ExportAnnotation(e.snapshot(name).UID), "")
	return ticket
}

func (e *env) askToImport(name string) (*v1alpha1.Snapshot, transfer.Ticket) {
	ticket := transfer.NewTicket()
	created := kcptest.Create(e.t, e.snapshots, &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{ticket.ImportAnnotation(): ""}},
		Spec:       v1alpha1.SnapshotSpec{Imported: true},
	})
	settle()
	return created, ticket
}

// exportFile returns an export of a new cluster, and leaves no Snapshot.
func (e *env) exportFile() []byte {
	e.createCluster()
	e.createSnapshot("source")
	response := e.request(http.MethodGet, e.snapshot("source"), e.askToExport("source"), nil)
	response.require(e.t, http.StatusOK, "")
	remove(e.t, e.snapshots, "source")
	return response.Body.Bytes()
}

// beginImport sends the first half of a file to a host. finish sends the rest, or with an error breaks off.
func (e *env) beginImport(h *host, name string, file []byte) (finish func(error) recorder) {
	object, ticket := e.askToImport(name)
	rest, send := io.Pipe()
	response := make(chan recorder)
	go func() {
		response <- h.serve(http.MethodPut, object, ticket, io.MultiReader(bytes.NewReader(file[:len(file)/2]), rest))
	}()
	settle()
	return func(err error) recorder {
		go func() {
			if err == nil {
				_, _ = send.Write(file[len(file)/2:]) // The host may have stopped reading.
			}
			send.CloseWithError(err)
		}()
		defer settle()
		defer rest.Close()
		return <-response
	}
}

func (e *env) requireNoImport() {
	e.t.Helper()
	require.Empty(e.t, names(e.t, e.snapshots))
	e.requireNothingKept()
}

func TestATicketAllowsOneExportOfOneSnapshot(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("a")
		e.createSnapshot("b")
		a, b := e.snapshot("a"), e.snapshot("b")
		require.Empty(t, a.Status.URL)
		first, second, late := e.askToExport("a"), e.askToExport("a"), e.askToExport("a")
		require.Equal(t, "https://front"+v1alpha1.SnapshotURLPath("team", "a", a.UID), e.snapshot("a").Status.URL)

		e.annotate("b", first.ExportAnnotation(a.UID), "") // as in a copy of the manifest
		e.request(http.MethodGet, b, first, nil).require(t, http.StatusForbidden, "ticket")
		e.request(http.MethodGet, a, "", nil).require(t, http.StatusForbidden, "ticket")
		e.request(http.MethodPut, a, first, nil).require(t, http.StatusForbidden, "ticket")
		e.request(http.MethodGet, a, first, nil).require(t, http.StatusOK, "")
		e.request(http.MethodGet, a, first, nil).require(t, http.StatusForbidden, "ticket")
		e.request(http.MethodGet, a, second, nil).require(t, http.StatusOK, "")

		kcptest.Advance(ticketLifetime)
		e.request(http.MethodGet, a, late, nil).require(t, http.StatusForbidden, "ticket")
		require.Equal(t, a.Annotations, e.snapshot("a").Annotations)
		require.Equal(t, a.Status, e.snapshot("a").Status)
	})
}

func TestATicketCannotBeKeptForLater(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("a")
		ticket := transfer.NewTicket()
		e.annotate("a", ticket.ExportAnnotation(e.snapshot("a").UID), time.Now().Add(time.Hour).Format(time.RFC3339))
		require.False(t, hasTickets(e.snapshot("a")))
	})
}

func TestASnapshotThatIsTakenForAnExportGoes(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		for _, name := range []string{"exported", "forgotten"} {
			require.NoError(t, createObject(t.Context(), e.workspace(), name, "dev", "", v1alpha1.CauseExport))
		}
		settle()
		e.request(http.MethodGet, e.snapshot("exported"), e.askToExport("exported"), nil).require(t, http.StatusOK, "")
		require.Equal(t, []string{"forgotten"}, names(t, e.snapshots))
		kcptest.Advance(transferTimeout)
		e.requireNoImport()
	})
}

func TestASlowImportIsStoredAndCannotBeReplaced(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		file := e.exportFile()
		finish := e.beginImport(e.host, "moved", file)
		sendAgain := func() recorder {
			ticket := transfer.NewTicket()
			e.annotate("moved", ticket.ImportAnnotation(), "")
			return e.request(http.MethodPut, e.snapshot("moved"), ticket, bytes.NewReader(file))
		}
		sendAgain().require(t, http.StatusConflict, "receiving another file")
		kcptest.Advance(5 * ticketLifetime)
		e.requireReady("moved", v1alpha1.ReasonTaking, "receiving")

		finish(nil).require(t, http.StatusOK, "")
		e.requireReady("moved", v1alpha1.ReasonStored, "")
		require.False(t, hasTickets(e.snapshot("moved")))
		require.Equal(t, version, e.snapshot("moved").Status.Version)
		record := e.onlyRecord()
		require.FileExists(t, e.storedFile(record))

		sendAgain().require(t, http.StatusConflict, "not waiting for a file")
		kcptest.Advance(2 * ticketLifetime)
		e.requireReady("moved", v1alpha1.ReasonStored, "")
		require.Equal(t, record, e.onlyRecord())
	})
}

func TestAnImportThatFailsLeavesNothing(t *testing.T) {
	for name, fail := range map[string]func(*testing.T, *env, []byte){
		"the file is damaged": func(t *testing.T, e *env, file []byte) {
			e.beginImport(e.host, "moved", file)(io.EOF).require(t, http.StatusBadRequest, "cut short or damaged")
		},
		"the client goes meanwhile": func(t *testing.T, e *env, file []byte) {
			e.beginImport(e.host, "moved", file)(io.ErrClosedPipe).require(t, http.StatusGatewayTimeout, "interrupted")
		},
		"the client goes before": func(_ *testing.T, e *env, _ []byte) {
			e.askToImport("moved")
			kcptest.Advance(ticketLifetime)
		},
		"the provider is killed meanwhile": func(_ *testing.T, e *env, _ []byte) {
			_, ticket := e.askToImport("moved")
			e.restart(func() {
				kcptest.Edit(e.t, e.snapshots, "moved", func(s *v1alpha1.Snapshot) {
					delete(s.Annotations, ticket.ImportAnnotation())
					s.Annotations[receivingAnnotation] = *newDeadline()
				})
			})
			kcptest.Advance(ticketLifetime + time.Second)
		},
		"the Snapshot is deleted meanwhile": func(t *testing.T, e *env, file []byte) {
			finish := e.beginImport(e.host, "moved", file)
			remove(t, e.snapshots, "moved")
			kcptest.Advance(ticketLifetime)
			finish(nil).require(t, http.StatusGatewayTimeout, "interrupted")
		},
		"the Snapshot is deleted just before the end": func(t *testing.T, e *env, file []byte) {
			finish := e.beginImport(e.host, "moved", file)
			remove(t, e.snapshots, "moved")
			finish(nil).require(t, http.StatusOK, "")
		},
		"the workspace has no room": func(t *testing.T, e *env, file []byte) {
			e.limitSnapshots(0)
			e.beginImport(e.host, "moved", file)(nil).require(t, http.StatusForbidden, "maxSnapshots")
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e *env) {
				fail(t, e, e.exportFile())
				e.requireNoImport()
			})
		})
	}
}

func TestImportsUnderWayCountAndTakeTurns(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		file := e.exportFile()
		e.limitSnapshots(maxTransfersPerWorkspace)
		var all []func(error) recorder
		for i := range maxQueuedPerWorkspace {
			all = append(all, e.beginImport(e.host, "moved-"+string(rune('a'+i)), file))
		}
		e.beginImport(e.host, "more", file)(nil).require(t, http.StatusTooManyRequests, "under way")
		e.createSnapshot("taken")
		e.requireReady("taken", v1alpha1.ReasonPolicyLimit, "")
		remove(t, e.snapshots, "taken")

		for _, finish := range all {
			finish(nil)
		}
		require.ElementsMatch(t, []string{"moved-a", "moved-b"}, names(t, e.snapshots))
	})
}

func TestAnImportedSnapshotFromAManifestFails(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		kcptest.Create(t, e.snapshots, &v1alpha1.Snapshot{
			ObjectMeta: metav1.ObjectMeta{Name: "applied"}, Spec: v1alpha1.SnapshotSpec{Imported: true},
		})
		kcptest.Advance(2 * ticketLifetime)
		e.requireReady("applied", v1alpha1.ReasonNotTaken, "kubectl slipway snapshot import")
	})
}

func TestAnImportedSnapshotIsKeptAndRecoveredLikeAnyOther(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.beginImport(e.host, "moved", e.exportFile())(nil).require(t, http.StatusOK, "")
		e.restart(func() {
			kcptest.Edit(t, e.snapshots, "moved", func(s *v1alpha1.Snapshot) { s.Finalizers = nil })
			remove(t, e.snapshots, "moved")
		})
		settle()
		require.True(t, e.onlyRecord().Orphaned)

		_, err := e.controller.Recovery.Recover(t.Context(), recovery.Request{ID: e.onlyRecord().ID})
		require.NoError(t, err)
		settle()
		e.requireReady("moved", v1alpha1.ReasonStored, "")
		require.True(t, e.snapshot("moved").Spec.Imported)
	})
}

func TestEveryHostServesEveryTransfer(t *testing.T) {
	multiHost := func(e *env) { e.host = e.startHost(kcptest.HostOptions{Name: "a", MultiHost: true}) }
	run(t, func(t *testing.T, e *env) {
		file := e.exportFile()
		hosts := []*host{e.host, e.startHost(kcptest.HostOptions{Name: "b", MultiHost: true})}
		kcptest.Advance(retryTime)
		for i, receiver := range hosts {
			e.beginImport(receiver, "moved", file)(nil).require(t, http.StatusOK, "")
			kcptest.Advance(retryTime)
			e.requireReady("moved", v1alpha1.ReasonStored, "")
			hosts[1-i].request(http.MethodGet, e.snapshot("moved"), e.askToExport("moved"), nil).
				require(t, http.StatusOK, "")
			remove(t, e.snapshots, "moved")
			kcptest.Advance(retryTime)
			require.Empty(t, receiver.records())
			e.requireNoImport()
		}
	}, multiHost)
}
