package provider

import (
	"context"
	"errors"
	"net/http"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/ownership"
	"slipway.dev/slipway/pkg/internal/protocol/providerlink"
	"slipway.dev/slipway/pkg/provider/internal/controller/developers"
)

// frontInterval is how often the provider looks for a change of the front's certificate, or of the host that serves the
// admission webhooks.
const frontInterval = time.Second

// syncFront passes the CAs that verify the front on to the kubeconfigs, and to kcp for the admission webhooks.
func (p *provider) syncFront(ctx context.Context) {
	// Most fronts have no such file. After any other error, the CAs stay as they were.
	if operatorCA, err := os.ReadFile(p.dir.OperatorCAFile()); err == nil || errors.Is(err, os.ErrNotExist) {
		bundle := p.host.CA.Cert + string(operatorCA)
		if old := p.clusterHost.FrontCAs.Swap(&bundle); *old != bundle {
			p.kcp.EnqueueAll()
		}
	}
	p.webhooks.Sync(ctx, *p.clusterHost.FrontCAs.Load())
}

// followFront calls syncFront until ctx ends.
func (p *provider) followFront(ctx context.Context) {
	wait.UntilWithContext(ctx, p.syncFront, frontInterval)
}

// serveFront serves the requests that the front passes on, until ctx ends.
func (p *provider) serveFront(ctx context.Context) error {
	routes := http.NewServeMux()
	routes.Handle(v1alpha1.SnapshotURLPrefix, p.snapshots.Transfers)
	routes.Handle(ownership.PathPrefix, developers.NewWebhook(p.kcp))
	return providerlink.Serve(ctx, p.dir, routes)
}
