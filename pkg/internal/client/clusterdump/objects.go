package clusterdump

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/pkg/internal/kube"
)

// saveObjects writes one file for each resource that has objects.
func (d *Dumper) saveObjects(ctx context.Context, out *folder) error {
	resources, err := d.listResources(ctx)
	if err != nil {
		out.fail(err)
	}
	for _, resource := range resources {
		out.save(resource.GroupResource().String()+".yaml", func(w io.Writer) error {
			return d.writeObjects(ctx, w, resource)
		})
	}
	return out.wait()
}

func (d *Dumper) writeObjects(ctx context.Context, w io.Writer, resource schema.GroupVersionResource) error {
	for object, err := range listAll(ctx, d.client.Resource(resource)) {
		if err != nil {
			return err
		}
		object.SetManagedFields(nil)
		d.Redactor.redactObject(object)
		content, err := yaml.Marshal(object.Object)
		if err != nil {
			return err
		}
		if _, err := w.Write(append([]byte("---\n"), content...)); err != nil {
			return err
		}
	}
	return nil
}

// listResources returns one version of each resource that can be listed, except events. It may return both resources
// and an error, as it does when an APIService's server has gone.
func (d *Dumper) listResources(ctx context.Context) (resources []schema.GroupVersionResource, _ error) {
	client, err := discovery.NewDiscoveryClientForConfig(d.config)
	if err != nil {
		return nil, err
	}
	lists, discoveryErr := client.ServerPreferredResources()
	stored, storedErr := d.storageVersions(ctx)
	for _, list := range lists {
		for _, listed := range list.APIResources {
			resource := schema.FromAPIVersionAndKind(list.GroupVersion, "").GroupVersion().WithResource(listed.Name)
			isEvents := listed.Name == "events" && (resource.Group == "" || resource.Group == "events.k8s.io")
			if !isEvents && slices.Contains(listed.Verbs, "list") {
				resource.Version = cmp.Or(stored[resource.GroupResource()], resource.Version)
				resources = append(resources, resource)
			}
		}
	}
	return resources, errors.Join(discoveryErr, storedErr)
}

// storageVersions returns the version in which each CRD stores its objects, if that is served. Any other needs the
// CRD's conversion webhook, which has usually ended with the tests.
func (d *Dumper) storageVersions(ctx context.Context) (map[schema.GroupResource]string, error) {
	versions := map[schema.GroupResource]string{}
	for object, err := range listAll(ctx, d.client.Resource(kube.CRDs.Resource)) {
		crd, err := kube.CRDs.Decode(object, err)
		if err != nil {
			return versions, err
		}
		for _, version := range crd.Spec.Versions {
			if version.Storage && version.Served {
				versions[schema.GroupResource{Group: crd.Spec.Group, Resource: crd.Spec.Names.Plural}] = version.Name
			}
		}
	}
	return versions, nil
}
