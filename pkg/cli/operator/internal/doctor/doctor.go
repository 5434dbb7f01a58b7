// Package doctor checks a host, and prints a line for each finding, with the fix for each problem.
package doctor

import (
	"context"
	"fmt"
	"io"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/front"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider"
)

// Doctor checks one host.
type Doctor struct {
	Dir state.Dir
	Out io.Writer
	// KCP, ESO, Vault, VaultKeyFile, Cgroup and Catalog are the values of the flags that the host runs with.
	KCP, ESO, Vault, VaultKeyFile, Cgroup string
	Catalog                               catalog.Source
	// SettingsFile is checked too, if it is set. LoadSettings reads it.
	SettingsFile string
	LoadSettings func(path string) (provider.Config, front.Config, error)

	// Failures counts the lines that say FAIL.
	Failures int
}

// Run runs all checks, and returns an error if any has failed.
func (d *Doctor) Run(ctx context.Context) error {
	canSandbox := d.report("sandbox", "this user can create one", sandbox.Check(ctx))
	d.checkComponent(components.KCP, d.KCP)
	hasK3s := d.Catalog.File != "" || d.checkComponent(components.K3s, d.Catalog.K3s)
	if hasK3s && canSandbox {
		d.checkCatalog(ctx)
	}
	d.checkComponent(components.ESO, d.ESO)
	d.CheckSettings(ctx)
	d.checkLimits()
	d.checkLocalNodes()
	d.checkStateDisk()
	d.checkVault(ctx)
	d.checkSnapshots(ctx)
	d.checkPostgres(ctx)
	d.checkPeers(ctx)
	d.checkHostStatus(ctx)
	d.checkMounts()

	if d.Failures > 0 {
		return fmt.Errorf("%d of the checks failed", d.Failures)
	}
	return nil
}

// level is the severity of a finding, and the first word of its line.
type level string

const (
	ok   level = "ok"
	note level = "note"
	warn level = "warn"
	fail level = "FAIL"
)

func (d *Doctor) printf(level level, subject, format string, args ...any) {
	if level == fail {
		d.Failures++
	}
	fmt.Fprintf(d.Out, "%-5s %s: %s\n", level, subject, fmt.Sprintf(format, args...))
}

// report prints err as a failure or, if err is nil, the finding. It returns whether the check has passed.
func (d *Doctor) report(subject, finding string, err error) bool {
	if err != nil {
		d.printf(fail, subject, "%s", command.OneLine(err))
		return false
	}
	d.printf(ok, subject, "%s", finding)
	return true
}
