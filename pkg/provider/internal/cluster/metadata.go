package cluster

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

func (p *pass) patchMetadata(ctx context.Context, patch objects.Metadata) (err error) {
	p.object, err = objects.Patch(ctx, kube.Clusters.On(p.workspace.Client), p.object, patch)
	return err
}

func (p *pass) ownerReference() metav1.OwnerReference {
	return objects.Controller(kube.Clusters.Name, p.object)
}
