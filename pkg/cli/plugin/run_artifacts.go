package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

const artifactsTimeout = 2 * time.Minute

// saveArtifacts saves what it can, also of a cluster that never became Ready.
func (j *job) saveArtifacts(ctx context.Context, lease *userclient.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, artifactsTimeout)
	defer cancel()
	cluster, err := j.workspace.Clusters.Get(ctx, lease.Cluster.Name)
	if err != nil {
		return fmt.Errorf("save the artifacts: %w", err)
	}
	failures := j.save("cluster.yaml", func(out io.Writer) error {
		cluster.ManagedFields = nil
		content, err := yaml.Marshal(cluster)
		_, writeErr := out.Write(content)
		return errors.Join(err, writeErr)
	})

	config, err := clientcmd.RESTConfigFromKubeConfig(lease.Kubeconfig)
	if err != nil {
		if cluster.Status.ID == "" {
			return failures // it was never made, so it has no logs
		}
		var release func()
		if config, release, err = j.workspace.adminConfig(ctx, cluster, j.notes); err != nil {
			return errors.Join(failures, fmt.Errorf("save the logs: %w", err))
		}
		defer release()
	}
	type artifact struct{ file, path string }
	sources := []artifact{{"control-plane.log", v1alpha1.ControlPlaneLogPath}, {"audit.log", v1alpha1.AuditLogPath}}
	if cluster.Status.Phase == v1alpha1.ClusterReady {
		sources = append(sources, artifact{"events.json", "/api/v1/events?pretty=true"})
	}
	for _, source := range sources {
		failures = errors.Join(failures, j.save(source.file, func(out io.Writer) error { return download(ctx, config, source.path, out) }))
	}
	return failures
}

func (j *job) save(name string, write func(io.Writer) error) error {
	f, err := os.Create(filepath.Join(j.artifacts, name))
	if err != nil {
		return err
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		return fmt.Errorf("save %s: %w", name, err)
	}
	return nil
}
