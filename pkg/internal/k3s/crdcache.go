package k3s

import (
	"context"
	"encoding/json"

	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

const crdsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

// WarmCRDCaches makes an apiserver start its watch cache of each custom resource, which it would otherwise do at the
// first request. A watch can resume on that apiserver only from a resource version after the cache's start.
func WarmCRDCaches(ctx context.Context, config *rest.Config) error {
	config.NegotiatedSerializer = clientscheme.Codecs.WithoutConversion()
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return err
	}
	stream, err := client.Get().AbsPath(crdsPath).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()

	// This type leaves out the schemas, which are nearly all of a CRD's size.
	var crds struct {
		Items []struct {
			Spec struct {
				Group    string
				Names    struct{ Plural string }
				Versions []struct {
					Name   string
					Served bool
				}
			}
		}
	}
	if err := json.NewDecoder(stream).Decode(&crds); err != nil {
		return err
	}
	for _, crd := range crds.Items {
		for _, v := range crd.Spec.Versions {
			if v.Served {
				// Any request starts the cache. A get of a name that cannot exist needs no conversion webhook.
				client.Get().AbsPath("/apis", crd.Spec.Group, v.Name, crd.Spec.Names.Plural, "-").MaxRetries(0).Do(ctx)
				break
			}
		}
	}
	return ctx.Err()
}
