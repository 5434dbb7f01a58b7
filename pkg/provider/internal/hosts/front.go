package hosts

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// republishInterval is how soon the front's record is put back, if it was changed or kcp has lost it.
const republishInterval = time.Minute

// frontPublisher maintains the record by which users verify this host's front.
type frontPublisher struct {
	// owner is the Host that the record was last written for. The record is deleted with that Host.
	owner     types.UID
	nextCheck time.Time
	failing   bool
}

// publish writes the record if the Host is new, or republishInterval has passed. It only logs a failure, because
// clusters serve without the record.
func (p *frontPublisher) publish(ctx context.Context, config Config, host *v1alpha1.Host) {
	if p.owner == host.UID && time.Now().Before(p.nextCheck) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, renewInterval)
	defer cancel()
	err := frontinfo.Publish(ctx, config.KCP.ExportClient(), objects.ControllerRef(kube.Hosts.Name, host), config.Front)
	if err == nil {
		p.owner, p.nextCheck = host.UID, time.Now().Add(republishInterval)
	}
	if err != nil && !p.failing {
		slog.Warn("cannot publish the front's address, so the plugin will refuse it: run slipway install again",
			"error", err)
	}
	p.failing = err != nil
}
