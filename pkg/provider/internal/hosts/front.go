package hosts

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// republishInterval is how soon a record of the front is put back, if it was changed or kcp has lost it.
const republishInterval = time.Minute

// frontPublisher keeps the record by which users verify this host's front.
type frontPublisher struct {
	home  dynamic.Interface
	front frontinfo.Front

	// owner is the Host that the record was last written for. It is deleted with that.
	owner     types.UID
	nextCheck time.Time
	failing   bool
}

// keep only logs a failure: the clusters need no such record.
func (p *frontPublisher) keep(ctx context.Context, host *v1alpha1.Host) {
	if p.owner == host.UID && time.Now().Before(p.nextCheck) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, renewInterval)
	defer cancel()
	err := frontinfo.Publish(ctx, p.home, objects.ControllerRef(kube.Hosts.Name, host), p.front)
	if err == nil {
		p.owner, p.nextCheck = host.UID, time.Now().Add(republishInterval)
	} else if !p.failing {
		slog.Warn("cannot publish the front's address, so the plugin will refuse it: run slipway install again",
			"error", err)
	}
	p.failing = err != nil
}
