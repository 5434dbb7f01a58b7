package k3s

import (
	"context"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// OpenKinds has an apiserver start its cache of each custom kind, as it otherwise does at the first
// request. A watch can go on there only from a version after that.
func OpenKinds(ctx context.Context, config *rest.Config) error {
	config.NegotiatedSerializer = serializer.NewCodecFactory(runtime.NewScheme()).WithoutConversion()
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return err
	}
	stream, err := client.Get().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	type version struct {
		Name   string
		Served bool
	}
	var crds struct {
		Items []struct {
			Spec struct {
				Group    string
				Names    struct{ Plural string }
				Versions []version
			}
		}
	}
	if err := json.NewDecoder(stream).Decode(&crds); err != nil {
		return err
	}
	for _, crd := range crds.Items {
		if i := slices.IndexFunc(crd.Spec.Versions, func(v version) bool { return v.Served }); i >= 0 {
			// Any request does it, and one for a name that cannot be there needs no conversion webhook.
			client.Get().AbsPath("/apis", crd.Spec.Group, crd.Spec.Versions[i].Name, crd.Spec.Names.Plural, "-").MaxRetries(0).Do(ctx)
		}
	}
	return ctx.Err()
}
