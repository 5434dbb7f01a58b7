package userclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/protocol/transfer"
)

// This file is the client of package protocol/transfer.

const (
	// maxAnswer bounds a response that is not an export.
	maxAnswer = 1 << 20
	// abandonWait is short, because a provider that has stopped may be why the transfer has failed.
	abandonWait = 5 * time.Second
)

// Export writes a Snapshot's export to w, unencrypted. If it fails, what w has received is useless.
func (c SnapshotClient) Export(ctx context.Context, snapshot *v1alpha1.Snapshot, w io.Writer) error {
	ticket := transfer.NewTicket()
	annotation := ticket.ExportAnnotation(snapshot.UID)
	if _, err := c.Patch(ctx, snapshot.Name, annotationPatch(snapshot, annotation, "")); err != nil {
		return err
	}
	body, err := c.transfer(ctx, snapshot, transferRequest{http.MethodGet, ticket, annotation, nil})
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err := io.Copy(w, body); err != nil {
		return fmt.Errorf("the download has broken off: %w", err)
	}
	return nil
}

// Import creates a Snapshot from an unencrypted export, and returns it with the access that its clones inherit. If name
// is empty, it is generated. If Import fails, no Snapshot stays.
func (c SnapshotClient) Import(
	ctx context.Context, name string, export io.Reader,
) (*v1alpha1.Snapshot, *v1alpha1.Access, error) {
	ticket := transfer.NewTicket()
	annotation := ticket.ImportAnnotation()
	snapshot := &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{annotation: ""}},
		Spec:       v1alpha1.SnapshotSpec{Imported: true},
	}
	if name == "" {
		snapshot.GenerateName = "imported-"
	}
	snapshot, err := c.createNamed(ctx, snapshot)
	if err != nil {
		return nil, nil, err
	}

	var inherited v1alpha1.Access
	body, err := c.transfer(ctx, snapshot, transferRequest{http.MethodPut, ticket, annotation, export})
	if err == nil {
		defer body.Close()
		err = json.NewDecoder(io.LimitReader(body, maxAnswer)).Decode(&inherited)
	}
	if err != nil {
		c.Abandon(ctx, snapshot)
		return nil, nil, err
	}
	return snapshot, &inherited, nil
}

// Abandon deletes the Snapshot of an import or an export, even if ctx has ended. It waits a moment for the name to be
// free. It reports no failure, because the provider deletes such a Snapshot too.
func (c SnapshotClient) Abandon(ctx context.Context, snapshot *v1alpha1.Snapshot) {
	ctx, cancel := detachedContext(ctx)
	defer cancel()
	_ = c.Delete(ctx, snapshot.Name, snapshot.UID)
	ctx, cancelWait := context.WithTimeout(ctx, abandonWait)
	defer cancelWait()
	_, _ = c.waitUntilGone(ctx, snapshot)
}

type transferRequest struct {
	method string
	ticket transfer.Ticket
	// annotation is the ticket's, which is on the Snapshot already.
	annotation string
	body       io.Reader
}

// transfer waits until the provider has accepted a ticket, and then uses it. It returns the body of the response.
func (c SnapshotClient) transfer(
	ctx context.Context, snapshot *v1alpha1.Snapshot, r transferRequest,
) (io.ReadCloser, error) {
	snapshot, err := c.waitForTicket(ctx, snapshot, r.annotation)
	if err != nil {
		return nil, err
	}
	transport, err := c.verifiedTransport(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, r.method, snapshot.Status.URL, r.body)
	if err != nil {
		return nil, err
	}
	request.Header.Set(transfer.TicketHeader, string(r.ticket))
	response, err := transport.RoundTrip(request) // unlike an http.Client, it follows no redirect
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}

	defer response.Body.Close()
	return nil, apistatus.FromResponse(response)
}

func (c SnapshotClient) waitForTicket(
	ctx context.Context, snapshot *v1alpha1.Snapshot, annotation string,
) (*v1alpha1.Snapshot, error) {
	snapshot, err := c.waitFor(ctx, snapshot, func(latest *v1alpha1.Snapshot) (bool, error) {
		deadline, found := latest.Annotations[annotation]
		if !found {
			return false, errors.New("the ticket has expired, or has been removed: try again")
		}
		return deadline != "" && latest.Status.URL != "", nil
	})
	if timedOut(err) {
		err = errNoAnswer
	}
	return snapshot, err
}

// verifiedTransport returns a transport to a Snapshot's status.URL, if that leads to this Snapshot at one of the
// operator's fronts. It carries none of the user's kcp login.
func (c SnapshotClient) verifiedTransport(ctx context.Context, snapshot *v1alpha1.Snapshot) (http.RoundTripper, error) {
	status := snapshot.Status
	path := v1alpha1.SnapshotURLPath(logicalcluster.From(snapshot).String(), snapshot.Name, snapshot.UID)
	server, err := c.workspace.verifyServer(ctx, status.URL, status.URLCertificateAuthority, path)
	if err != nil {
		return nil, fmt.Errorf("not using the status.URL %q: %w", status.URL, err)
	}
	return rest.TransportFor(&rest.Config{
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: server.TLSServerName,
			CAData:     server.CertificateAuthorityData,
		},
		Proxy:              c.workspace.Config.Proxy,
		DisableCompression: true,
	})
}
