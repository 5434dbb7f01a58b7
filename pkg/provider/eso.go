package provider

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
)

// provideESO gets External Secrets while clusters run, and returns when the host has it or ctx ends.
func provideESO(ctx context.Context, config Config, dir state.Dir, report func(scope.ESO)) {
	if path, _ := components.ESO.Find(config.ExternalSecrets); path == "" && components.ESO.CheckTools() == nil {
		report(scope.ESO{Missing: conditions.New(v1alpha1.ReasonInstalling,
			"the host is building External Secrets, once, which takes some minutes")})
	}
	for pauses := (backoff.Backoff{Max: 5 * time.Minute}); ; {
		kept, err := keepESO(ctx, config, dir)
		if err == nil {
			report(scope.ESO{Installed: kept})
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		slog.Error("get External Secrets", "error", err)
		report(scope.ESO{Missing: conditions.New(v1alpha1.ReasonNotInstalled,
			"the host could not get External Secrets: ask its operator to install Go, "+
				"or to give --external-secrets and --external-secrets-crds; the provider's log has the cause")})
		select {
		case <-ctx.Done():
			return
		case <-time.After(pauses.After(0)):
		}
	}
}

// keepESO copies External Secrets and its CRDs into the host's state, so that clusters do not depend on a cache.
func keepESO(ctx context.Context, config Config, dir state.Dir) (kept state.ESO, err error) {
	binary, err := components.ESO.LowPriority().Resolve(ctx, config.ExternalSecrets, config.Progress)
	if err != nil {
		return kept, err
	}
	bundle := config.ExternalSecretsCRDs
	if bundle == "" {
		if bundle, err = components.ESO.Asset(ctx, config.Progress); err != nil {
			return kept, err
		}
	}
	crds, err := eso.Slim(bundle)
	if err != nil {
		return kept, err
	}
	kept = state.ESO{Binary: dir.Path("eso", components.ESO.Name), CRDs: dir.Path("eso", "crds.json")}
	if err := components.Install(binary, kept.Binary); err != nil {
		return kept, err
	}
	info, err := os.Stat(kept.Binary)
	if err != nil {
		return kept, err
	}
	kept.Revision = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%d %d %s", info.Size(), info.ModTime().UnixNano(), crds)))
	return kept, atomicfile.Write(kept.CRDs, crds)
}
