package plugin

import (
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
)

// trimKind removes a prefix such as "snapshot/" or "snapshot.slipway.dev/", which kubectl's -o name prints.
func trimKind(arg, kind string) string {
	prefix, name, found := strings.Cut(arg, "/")
	prefix = strings.TrimSuffix(prefix, "."+v1alpha1.GroupName)
	if found && strings.TrimSuffix(prefix, "s") == kind {
		return name
	}
	return arg
}

// validateTTL repeats the schema's minimum, so that the error names the flag and not the field.
func validateTTL(ttl time.Duration) error {
	if ttl < 10*time.Second {
		return fmt.Errorf("--ttl %s is too short: give at least 10s", ttl)
	}
	return nil
}

// getCluster returns the Cluster that an argument names, whatever its state.
func getCluster(ctx context.Context, w *workspace, name string) (*v1alpha1.Cluster, error) {
	cluster, err := w.Clusters.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, w.Clusters.NotFoundError(name)
	}
	return cluster, err
}
