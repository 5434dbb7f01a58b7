package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

const artifactsTimeout = 2 * time.Minute

// saveArtifacts saves as much as it can, even of a cluster that never became Ready.
func (o *runOptions) saveArtifacts(ctx context.Context, ephemeral *userclient.EphemeralCluster) error {
	ctx, cancel := context.WithTimeout(ctx, artifactsTimeout)
	defer cancel()
	cluster, err := o.workspace.Clusters.Get(ctx, ephemeral.Cluster.Name)
	if err != nil {
		return fmt.Errorf("save the artifacts: %w", err)
	}
	cluster.ManagedFields = nil
	objectErr := o.saveArtifact("cluster.yaml", func(out io.Writer) error { return writeYAML(out, cluster) })

	saveLogs := func(config *rest.Config) error {
		download := func(file, path string) error {
			return o.saveArtifact(file, func(out io.Writer) error {
				return doRequest(ctx, config, http.MethodGet, path, nil, out)
			})
		}
		err := errors.Join(
			download("control-plane.log", v1alpha1.ControlPlaneLogPath),
			download("audit.log", v1alpha1.AuditLogPath))
		if cluster.Status.Phase != v1alpha1.ClusterReady {
			return err
		}
		return errors.Join(err, download("events.json", "/api/v1/events?pretty=true"))
	}

	if config, err := clientcmd.RESTConfigFromKubeConfig(ephemeral.Kubeconfig); err == nil {
		return errors.Join(objectErr, saveLogs(config))
	}
	if cluster.Status.ID == "" {
		return objectErr // the cluster was never provisioned, so it has no logs
	}
	if err := o.withAdminConfig(ctx, o.workspace, cluster, saveLogs); err != nil {
		return errors.Join(objectErr, fmt.Errorf("save the logs: %w", err))
	}
	return objectErr
}

func (o *runOptions) saveArtifact(name string, write func(io.Writer) error) error {
	f, err := os.Create(filepath.Join(o.artifactsDir, name))
	if err != nil {
		return err
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		return fmt.Errorf("save %s: %w", name, err)
	}
	return nil
}
