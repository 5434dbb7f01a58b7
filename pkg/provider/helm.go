package provider

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
)

func (c *Config) checkHelm() error {
	_, err := components.Helm.Find(c.Helm)
	return err
}

// lazyHelm gets Helm when a template first needs it, so that a host without templates never builds it.
type lazyHelm struct {
	needed  trigger.Trigger
	current atomic.Pointer[scope.Helm]
}

func newLazyHelm() *lazyHelm {
	h := &lazyHelm{needed: trigger.New()}
	h.setMissing(v1alpha1.ReasonInstallingContent, "the host is getting Helm")
	return h
}

// get returns at once, with a Helm that may still be missing.
func (h *lazyHelm) get() scope.Helm {
	h.needed.Fire()
	return *h.current.Load()
}

func (h *lazyHelm) setMissing(reason, message string) {
	h.current.Store(&scope.Helm{Missing: conditions.State{Reason: reason, Message: message}})
}

// run waits for the first get. It then copies Helm to path, so that clusters do not depend on a cache, and retries until
// that succeeds or ctx ends. It calls changed whenever get has another result.
func (h *lazyHelm) run(ctx context.Context, config *Config, path string, changed func()) {
	select {
	case <-ctx.Done():
		return
	case <-h.needed:
	}
	if found, _ := components.Helm.Find(config.Helm); found == "" && components.Helm.CheckTools() == nil {
		h.setMissing(v1alpha1.ReasonInstallingContent, "the host is building Helm, once, which takes some minutes")
		changed()
	}
	for delays := (backoff.Backoff{Max: 5 * time.Minute}); ; {
		binary, err := components.Helm.LowPriority().Resolve(ctx, config.Helm, config.Progress)
		if err == nil {
			err = components.Install(binary, path)
		}
		if err == nil {
			h.current.Store(&scope.Helm{Path: path})
			changed()
			return
		}
		if ctx.Err() != nil {
			return
		}
		slog.Error("get Helm", "error", err)
		h.setMissing(v1alpha1.ReasonHostError, "the host could not get Helm: "+
			"ask its operator to install Go, or to give --helm; the provider's log has the cause")
		changed()
		if !backoff.Sleep(ctx, delays.After(0)) {
			return
		}
	}
}
