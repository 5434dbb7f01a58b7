package provider

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
)

func (c *Config) checkHelm() error {
	_, err := components.Helm.Find(c.Helm)
	return err
}

// lazyHelm gets Helm when a template first needs it, so that a host without templates never builds it.
type lazyHelm struct {
	// path is where the host keeps its copy, so that clusters do not depend on a cache.
	path    string
	needed  trigger.Trigger
	current atomic.Pointer[scope.Helm]
}

func newLazyHelm(dir state.Dir) *lazyHelm {
	h := &lazyHelm{path: dir.Path("helm", components.Helm.Name), needed: trigger.New()}
	h.publish(v1alpha1.ReasonInstallingContent, "the host is getting Helm")
	return h
}

// get returns at once, with a Helm that may still be missing.
func (h *lazyHelm) get() scope.Helm {
	h.needed.Fire()
	return *h.current.Load()
}

// publish makes get return the host's copy, which may be an earlier provider's, or else why there is none.
func (h *lazyHelm) publish(reason, message string) {
	if fileinfo.Exists(h.path) {
		h.current.Store(&scope.Helm{Path: h.path})
		return
	}
	h.current.Store(&scope.Helm{Missing: conditions.State{Reason: reason, Message: message}})
}

// run waits for the first get. It then brings the copy up to date, and retries until that succeeds or ctx ends. It
// calls changed whenever get may have another result.
func (h *lazyHelm) run(ctx context.Context, config *Config, changed func()) {
	select {
	case <-ctx.Done():
		return
	case <-h.needed:
	}
	if found, _ := components.Helm.Find(config.Helm); found == "" && components.Helm.CheckTools() == nil {
		h.publish(v1alpha1.ReasonInstallingContent, "the host is building Helm, once, which takes some minutes")
		changed()
	}
	for delays := (backoff.Backoff{Max: 5 * time.Minute}); ; {
		binary, err := components.Helm.LowPriority().Resolve(ctx, config.Helm, config.Progress)
		if err == nil {
			err = components.Install(binary, h.path)
		}
		if err == nil {
			h.current.Store(&scope.Helm{Path: h.path})
			changed()
			return
		}
		if ctx.Err() != nil {
			return
		}
		slog.Error("get Helm", "error", err)
		h.publish(v1alpha1.ReasonHostError, "the host could not get Helm: "+
			"ask its operator to install Go, or to give --helm; the provider's log has the cause")
		changed()
		if !backoff.Sleep(ctx, delays.After(0)) {
			return
		}
	}
}
