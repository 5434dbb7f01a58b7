package provider

import (
	"context"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// frontInterval is how often the provider looks for a change of the front's certificate, or of the host that serves the
// admission webhooks.
const frontInterval = time.Second

// syncFront passes the CAs that verify the front on to the kubeconfigs, and to kcp for the admission webhooks.
func (p *provider) syncFront(ctx context.Context) {
	operatorCA, _ := os.ReadFile(p.dir.OperatorCAFile()) // most fronts have none
	bundle := p.host.CA.Cert + string(operatorCA)
	if old := p.clusterHost.FrontCAs.Swap(&bundle); *old != bundle {
		p.kcp.EnqueueAll()
	}
	p.webhooks.Sync(ctx, bundle)
}

// followFront calls syncFront until ctx ends.
func (p *provider) followFront(ctx context.Context) {
	wait.UntilWithContext(ctx, p.syncFront, frontInterval)
}
