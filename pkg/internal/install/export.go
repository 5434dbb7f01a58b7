package install

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/kube"
)

func publishExport(ctx context.Context, client dynamic.Interface, home logicalcluster.Path) error {
	export, err := manifest[apisv1alpha1.APIExport]("kcp/apiexport.yaml")
	if err != nil {
		return err
	}
	schemas, err := resourceSchemas()
	if err != nil {
		return err
	}
	for _, schema := range schemas {
		if _, err := kube.APIResourceSchemas.On(client).Create(ctx, schema); err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("create APIResourceSchema %s: %w", schema.Name, err)
		}
		export.Spec.LatestResourceSchemas = append(export.Spec.LatestResourceSchemas, schema.Name)
	}
	for i, claim := range export.Spec.PermissionClaims {
		if claim.Group == kube.Workspaces.Resource.Group {
			if export.Spec.PermissionClaims[i].IdentityHash, err = tenancyIdentity(ctx, client); err != nil {
				return err
			}
		}
	}
	exports := kube.APIExports.On(client)
	if err := Apply(ctx, exports, export); err != nil {
		return err
	}
	if _, err := exports.Until(ctx, export.Name, func(e *apisv1alpha1.APIExport) (bool, error) {
		return e != nil && e.Status.IdentityHash != "", nil
	}); err != nil {
		return fmt.Errorf("wait for the export's identity: %w", err)
	}
	// A newer kcp makes the slice itself, and its spec is immutable.
	_, err = kube.EndpointSlices.On(client).Create(ctx, &apisv1alpha1.APIExportEndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: export.Name},
		Spec:       apisv1alpha1.APIExportEndpointSliceSpec{APIExport: apisv1alpha1.ExportBindingReference{Path: home.String(), Name: export.Name}},
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the endpoint slice: %w", err)
	}
	return nil
}

// resourceSchemas names each schema by a hash of its content, because a schema cannot be changed.
func resourceSchemas() ([]*apisv1alpha1.APIResourceSchema, error) {
	files, err := fs.Glob(config.FS, "crds/*.yaml")
	if err != nil {
		return nil, err
	}
	var schemas []*apisv1alpha1.APIResourceSchema
	for _, file := range files {
		crd, err := manifest[apiextensionsv1.CustomResourceDefinition](file)
		if err != nil {
			return nil, err
		}
		if slices.Contains(operatorKinds, crd.Spec.Names.Plural) {
			continue
		}
		content, err := json.Marshal(crd.Spec)
		if err != nil {
			return nil, err
		}
		schema, err := apisv1alpha1.CRDToAPIResourceSchema(crd, fmt.Sprintf("h%.6x", sha256.Sum256(content)))
		if err != nil {
			return nil, fmt.Errorf("convert %s: %w", file, err)
		}
		schemas = append(schemas, schema)
	}
	return schemas, nil
}

// tenancyIdentity reads the workspace's own binding, which needs no right in root.
func tenancyIdentity(ctx context.Context, client dynamic.Interface) (string, error) {
	bindings, err := kube.APIBindings.On(client).List(ctx, metav1.ListOptions{})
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
