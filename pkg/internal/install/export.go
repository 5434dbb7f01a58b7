package install

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/kube"
)

// publishExport applies the APIExport, with its schemas and its endpoint slice.
func (i installer) publishExport(ctx context.Context) error {
	export := config.Manifest[apisv1alpha1.APIExport]("kcp/apiexport.yaml")
	schemas, err := resourceSchemas()
	if err != nil {
		return err
	}
	for _, schema := range schemas {
		_, err := kube.APIResourceSchemas.On(i.client).Create(ctx, schema)
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("create APIResourceSchema %s: %w", schema.Name, err)
		}
		export.Spec.LatestResourceSchemas = append(export.Spec.LatestResourceSchemas, schema.Name)
	}
	for n, claim := range export.Spec.PermissionClaims {
		if claim.Group != kube.Workspaces.Resource.Group {
			continue
		}
		if export.Spec.PermissionClaims[n].IdentityHash, err = i.tenancyIdentityHash(ctx); err != nil {
			return err
		}
	}

	exports := kube.APIExports.On(i.client)
	if err := apply(ctx, exports, export); err != nil {
		return err
	}
	_, err = exports.WaitFor(ctx, export.Name, func(e *apisv1alpha1.APIExport) (bool, error) {
		return e != nil && e.Status.IdentityHash != "", nil
	})
	if err != nil {
		return fmt.Errorf("wait for the export's identity: %w", err)
	}

	// The slice is never patched: a newer kcp creates it itself, and its spec is immutable.
	_, err = kube.ExportEndpointSlices.On(i.client).Create(ctx, &apisv1alpha1.APIExportEndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: export.Name},
		Spec: apisv1alpha1.APIExportEndpointSliceSpec{
			APIExport: apisv1alpha1.ExportBindingReference{Path: i.Workspace.String(), Name: export.Name},
		},
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the endpoint slice: %w", err)
	}
	return nil
}

// resourceSchemas converts the exported CRDs. A schema is immutable, so each is named by a hash of its content.
func resourceSchemas() (schemas []*apisv1alpha1.APIResourceSchema, _ error) {
	files, _ := fs.Glob(config.FS, "crds/*.yaml") // only a malformed pattern is an error
	for _, file := range files {
		definition := config.Manifest[crd](file)
		if !isExported(definition) {
			continue
		}
		content, err := json.Marshal(definition.Spec)
		if err != nil {
			return nil, err
		}
		schema, err := apisv1alpha1.CRDToAPIResourceSchema(definition, fmt.Sprintf("h%.6x", sha256.Sum256(content)))
		if err != nil {
			return nil, fmt.Errorf("convert %s: %w", file, err)
		}
		schemas = append(schemas, schema)
	}
	return schemas, nil
}

// tenancyIdentityHash returns the identity of kcp's tenancy export. It reads the workspace's own binding, which needs
// no permission in root.
func (i installer) tenancyIdentityHash(ctx context.Context) (string, error) {
	bindings, err := kube.APIBindings.On(i.client).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", fmt.Errorf("list the workspace's bindings: %w", err)
	}
	for _, binding := range bindings {
		for _, bound := range binding.Status.BoundResources {
			if bound.Group == kube.Workspaces.Resource.Group {
				return bound.Schema.IdentityHash, nil
			}
		}
	}
	return "", errors.New("the workspace does not bind tenancy.kcp.io: install into one whose type extends universal")
}
