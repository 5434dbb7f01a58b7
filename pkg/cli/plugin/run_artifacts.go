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
	"slipway.dev/slipway/pkg/internal/client/clusterdump"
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
	saveContent := func(config *rest.Config) error { return o.saveContent(ctx, cluster, config) }

	if config, err := clientcmd.RESTConfigFromKubeConfig(ephemeral.Kubeconfig); err == nil {
		return errors.Join(objectErr, saveContent(config))
	}
	if cluster.Status.ID == "" {
		return objectErr // the cluster was never provisioned, so it has no logs
	}
	if err := o.withAdminConfig(ctx, o.workspace, cluster, saveContent); err != nil {
		return errors.Join(objectErr, fmt.Errorf("save the objects and the logs: %w", err))
	}
	return objectErr
}

// saveContent saves what the cluster itself serves. Its keeper serves the logs even if the API is down.
func (o *runOptions) saveContent(ctx context.Context, cluster *v1alpha1.Cluster, config *rest.Config) error {
	var dumper *clusterdump.Dumper
	redactor := &clusterdump.Redactor{}
	if cluster.Status.Phase == v1alpha1.ClusterReady {
		var err error
		if dumper, err = clusterdump.New(ctx, config); err != nil {
			return fmt.Errorf("save the objects and the logs: %w", err)
		}
		redactor = dumper.Redactor
	}
	download := func(file, path string) error {
		return o.saveArtifact(file, func(out io.Writer) error {
			body, bodyWriter := io.Pipe()
			defer body.Close()
			go func() { bodyWriter.CloseWithError(doRequest(ctx, config, http.MethodGet, path, nil, bodyWriter)) }()
			return redactor.Copy(out, body)
		})
	}

	logsErr := errors.Join(
		download("control-plane.log", v1alpha1.ControlPlaneLogPath),
		download("audit.log", v1alpha1.AuditLogPath))
	if dumper == nil {
		return errors.Join(logsErr, errors.New("the objects and the events are not saved: the cluster is not Ready"))
	}
	return errors.Join(logsErr, download("events.json", "/api/v1/events?pretty=true"), dumper.Save(ctx, o.artifactsDir))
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
