// Package content installs the content of a cluster's template. No failure here affects the control plane.
//
// Each release is installed once, and is the tenant's from then on. The list of installed releases is an object in the
// cluster, so it stays true through a restore, a clone and a move.
package content

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/helm"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
)

const (
	// quickRetryDelay precedes a release's second attempt, before which no failure is reported. The first attempt may
	// only have come too soon after its CRDs.
	quickRetryDelay = time.Second
	// The delay before each later attempt doubles from minRetryDelay.
	minRetryDelay, maxRetryDelay = 15 * time.Second, 10 * time.Minute
)

// Helm installs and removes releases.
type Helm interface {
	Install(ctx context.Context, release state.HelmRelease, createNamespace bool) error
	Uninstall(ctx context.Context, release state.HelmRelease) error
}

// Installer installs one cluster's content.
type Installer struct {
	Desired *latest.Value[*state.Cluster]
	Clients managed.Clients
	Helm    Helm
	// Begin is called before the cluster is changed. It returns once the cluster is fit for that, and keeps it awake
	// until end is called.
	Begin  func(ctx context.Context) (end func())
	Report func(state.ContentStatus)
}

// Run installs the content that the cluster's record asks for, until ctx ends.
func (i *Installer) Run(ctx context.Context) {
	for ctx.Err() == nil {
		i.runUntilChanged(ctx)
	}
}

// runUntilChanged returns when the record has other content.
func (i *Installer) runUntilChanged(ctx context.Context) {
	cluster := i.Desired.Load()
	digest := cluster.Template.ContentDigest()
	ctx, cancel := i.Desired.CancelWhen(ctx, func(now *state.Cluster) bool {
		return now.Template.ContentDigest() != digest
	}, nil)
	defer cancel()
	if digest != "" {
		i.installWithRetries(ctx, cluster.Template)
	}
	<-ctx.Done()
}

func (i *Installer) installWithRetries(ctx context.Context, template *state.Template) {
	report := func(reason, message string) {
		i.Report(state.ContentStatus{Digest: template.ContentDigest(), Reason: reason, Message: message})
	}
	progress := func(message string) { report(v1alpha1.ReasonInstallingContent, message) }
	delays := wait.Backoff{Duration: minRetryDelay, Factor: 2, Cap: maxRetryDelay, Steps: math.MaxInt}
	for ctx.Err() == nil {
		before := i.Desired.Load()
		err := i.installMissing(ctx, template.Releases, progress)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			report(v1alpha1.ReasonApplied, "the template's content is installed")
			return
		case errors.Is(err, errLedger): // InstallFailed would have the cluster follow changes to its template
			report(v1alpha1.ReasonInstallingContent, err.Error())
		case errors.Is(err, helm.ErrSandbox):
			report(v1alpha1.ReasonHostError, "the host could not run Helm: ask its operator to read the keeper's log")
		default:
			report(v1alpha1.ReasonInstallFailed, err.Error())
		}
		slog.Warn("install the template's content", "error", err)
		progress = func(string) {} // the failure stays visible until an attempt succeeds
		i.awaitRetry(ctx, before, delays.Step())
	}
}

// awaitRetry returns after delay. It returns sooner if the user asks for an update, or if the cluster has got a route
// for nodes, which a hook may have needed.
func (i *Installer) awaitRetry(ctx context.Context, before *state.Cluster, delay time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, delay)
	defer cancel()
	_, _ = i.Desired.Await(ctx, func(now *state.Cluster) bool {
		return now.Nodes.Endpoint != before.Nodes.Endpoint || updatedAt(now) != updatedAt(before)
	})
}

func updatedAt(cluster *state.Cluster) string {
	return cmp.Or(cluster.Template, &state.Template{}).Request.UpdatedAt
}

// installMissing installs, in order, each release that the cluster does not have in its present form.
func (i *Installer) installMissing(ctx context.Context, releases []state.HelmRelease, progress func(string)) error {
	ledger, err := readLedger(ctx, i.Clients.Dynamic)
	if err != nil {
		return fmt.Errorf("%w: %w", errLedger, err)
	}
	missing := slices.DeleteFunc(slices.Clone(releases), ledger.has)
	if len(missing) == 0 {
		return nil
	}
	progress("installing " + missing[0].Name)
	if _, err := i.Desired.Await(ctx, func(now *state.Cluster) bool { return now.Helm != "" }); err != nil {
		return err
	}
	defer i.Begin(ctx)()
	for _, release := range missing {
		progress("installing " + release.Name)
		// An upgrade that fails halfway leaves neither form installed.
		if err := ledger.remove(ctx, release); err != nil {
			return fmt.Errorf("%w: %w", errLedger, err)
		}
		err := i.install(ctx, release)
		if err != nil && !helm.IsOverLimit(err) && backoff.Sleep(ctx, quickRetryDelay) {
			err = i.install(ctx, release)
		}
		if err != nil {
			return fmt.Errorf("install %s: %w", release.Name, err)
		}
		if err := ledger.add(ctx, release); err != nil {
			return fmt.Errorf("%w: %w", errLedger, err)
		}
	}
	return nil
}

// install makes one attempt at a release. It removes a chart whose first install has failed. Manifests stay, because
// they may have taken over objects that existed before.
func (i *Installer) install(ctx context.Context, release state.HelmRelease) error {
	if err := dropInterruptedRevisions(ctx, i.Clients.Metadata, release); err != nil {
		return err
	}
	namespaces := i.Clients.Metadata.Resource(kube.Namespaces.Resource)
	_, err := namespaces.Get(ctx, release.Namespace, metav1.GetOptions{})
	createNamespace := apierrors.IsNotFound(err)
	if err != nil && !createNamespace {
		return err
	}
	existed, err := hasRevisions(ctx, i.Clients.Metadata, release)
	if err != nil {
		return err
	}

	err = i.Helm.Install(ctx, release, createNamespace)
	if err == nil || existed || release.Chart == nil {
		return err
	}
	if started, _ := hasRevisions(ctx, i.Clients.Metadata, release); started {
		if err := i.Helm.Uninstall(ctx, release); err != nil {
			slog.Warn("remove a release that has failed", "release", release.Name, "error", err)
		}
	}
	return err
}
