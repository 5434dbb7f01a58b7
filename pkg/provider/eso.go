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

func (c *Config) checkESO() error {
	if _, err := components.ESO.Find(c.ExternalSecrets); err != nil || c.ExternalSecretsCRDs == "" {
		return err
	}
	if _, err := eso.TrimCRDs(c.ExternalSecretsCRDs); err != nil {
		return fmt.Errorf("--external-secrets-crds: %w", err)
	}
	return nil
}

// ensureESO installs External Secrets while clusters already run, and retries until that succeeds or ctx ends.
func (c *Config) ensureESO(ctx context.Context, dir state.Dir, report func(scope.ESO)) {
	if path, _ := components.ESO.Find(c.ExternalSecrets); path == "" && components.ESO.CheckTools() == nil {
		report(scope.ESO{Missing: conditions.New(v1alpha1.ReasonInstalling,
			"the host is building External Secrets, once, which takes some minutes")})
	}
	for delays := (backoff.Backoff{Max: 5 * time.Minute}); ; {
		installed, err := c.installESO(ctx, dir)
		if err == nil {
			report(scope.ESO{Installed: installed})
			return
		}
		if ctx.Err() != nil {
			return
		}
		slog.Error("get External Secrets", "error", err)
		report(scope.ESO{Missing: conditions.New(v1alpha1.ReasonNotInstalled,
			"the host could not get External Secrets: ask its operator to install Go, "+
				"or to give --external-secrets and --external-secrets-crds; the provider's log has the cause")})
		if !backoff.Sleep(ctx, delays.After(0)) {
			return
		}
	}
}

// installESO copies External Secrets and its CRDs into the state folder, so that clusters do not depend on a cache.
func (c *Config) installESO(ctx context.Context, dir state.Dir) (installed state.ESO, err error) {
	binary, err := components.ESO.LowPriority().Resolve(ctx, c.ExternalSecrets, c.Progress)
	if err != nil {
		return installed, err
	}
	bundle := c.ExternalSecretsCRDs
	if bundle == "" {
		if bundle, err = components.ESO.Asset(ctx, c.Progress); err != nil {
			return installed, err
		}
	}
	crds, err := eso.TrimCRDs(bundle)
	if err != nil {
		return installed, err
	}

	installed = state.ESO{Binary: dir.Path("eso", components.ESO.Name), CRDs: dir.Path("eso", "crds.json")}
	if err := components.Install(binary, installed.Binary); err != nil {
		return installed, err
	}
	info, err := os.Stat(installed.Binary)
	if err != nil {
		return installed, err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", info.Size(), info.ModTime().UnixNano(), crds))
	installed.Revision = fmt.Sprintf("%.8x", sum)
	return installed, atomicfile.Write(installed.CRDs, crds)
}
