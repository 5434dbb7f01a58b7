package slipwaytest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
)

const (
	// pollInterval is for what no watch can show.
	pollInterval = 100 * time.Millisecond
	// conversionPath is where controller-runtime serves conversions.
	conversionPath = "/convert"
)

type crd = apiextensionsv1.CustomResourceDefinition

// loadCRDs returns copies of the CRDs, in the order of their names.
func (e *Environment) loadCRDs() ([]*crd, error) {
	byName := map[string]*crd{}
	for _, c := range e.CRDs {
		byName[c.Name] = c.DeepCopy()
	}
	for _, path := range e.CRDDirectoryPaths {
		manifests, err := readManifests(path)
		if err != nil {
			return nil, fmt.Errorf("read the CRDs: %w", err)
		}
		crds, err := decodeAll(kube.CRDs, manifests)
		if err != nil {
			return nil, err
		}
		if len(crds) == 0 {
			return nil, fmt.Errorf("%s has no CustomResourceDefinition, and subfolders are not read", path)
		}
		for _, c := range crds {
			byName[c.Name] = c
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *crd) int { return cmp.Compare(a.Name, b.Name) }), nil
}

// installCRDs returns when clients and the garbage collector know the new kinds.
func (e *Environment) installCRDs(ctx context.Context, client dynamic.Interface, crds []*crd) error {
	if len(crds) == 0 {
		return nil
	}
	for _, c := range crds {
		c.Spec.Conversion = e.conversionFor(c)
		if err := install(ctx, client, kube.CRDs, c); err != nil {
			return err
		}
	}
	for _, c := range crds {
		if _, err := kube.CRDs.On(client).WaitFor(ctx, c.Name, isEstablished); err != nil {
			return fmt.Errorf("wait for the CRD %s: %w", c.Name, err)
		}
	}
	kinds := servedKinds(crds)
	if err := waitForDiscovery(ctx, e.Config, kinds); err != nil {
		return fmt.Errorf("wait for the CRDs to be listed in discovery: %w", err)
	}
	if e.SkipGarbageCollectorWait {
		return nil
	}
	if err := waitForGarbageCollector(ctx, client, kinds); err != nil {
		return fmt.Errorf("wait for the garbage collector to find the CRDs: %w", err)
	}
	return nil
}

// conversionFor returns a conversion by the test's webhook server if the CRD needs one. It cannot go by the CRD alone,
// because kubebuilder adds the conversion to config/crd/bases only in a kustomize patch.
func (e *Environment) conversionFor(c *crd) *apiextensionsv1.CustomResourceConversion {
	kind := schema.GroupKind{Group: c.Spec.Group, Kind: c.Spec.Names.Kind}
	isConverted := e.WebhookInstallOptions.IgnoreSchemeConvertible || hasHub(cmp.Or(e.Scheme, scheme.Scheme), kind)
	if !isConverted || len(c.Spec.Versions) < 2 {
		return &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	}
	return &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: []string{"v1"},
			ClientConfig: &apiextensionsv1.WebhookClientConfig{
				URL: e.endpoint.url(conversionPath), CABundle: e.endpoint.ca,
			},
		},
	}
}

// hasHub reports whether a kind has several versions in a scheme, and one is a conversion.Hub of controller-runtime.
func hasHub(s *runtime.Scheme, kind schema.GroupKind) bool {
	versions, hub := 0, false
	for known, goType := range s.AllKnownTypes() {
		if known.GroupKind() == kind {
			versions++
			hub = hub || reflect.PointerTo(goType).Implements(reflect.TypeFor[interface{ Hub() }]())
		}
	}
	return hub && versions > 1
}

func isEstablished(c *crd) (bool, error) {
	if c == nil {
		return false, errors.New("it has been deleted")
	}
	for _, condition := range c.Status.Conditions {
		if condition.Type == apiextensionsv1.NamesAccepted && condition.Status == apiextensionsv1.ConditionFalse {
			return false, errors.New(condition.Message)
		}
	}
	return apihelpers.IsCRDConditionTrue(c, apiextensionsv1.Established), nil
}

func servedKinds(crds []*crd) (kinds []schema.GroupVersionKind) {
	for _, c := range crds {
		for _, version := range c.Spec.Versions {
			if version.Served {
				kinds = append(kinds,
					schema.GroupVersionKind{Group: c.Spec.Group, Version: version.Name, Kind: c.Spec.Names.Kind})
			}
		}
	}
	return kinds
}

func waitForDiscovery(ctx context.Context, config *rest.Config, kinds []schema.GroupVersionKind) error {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		_, lists, err := client.ServerGroupsAndResources()
		if err != nil && !discovery.IsGroupDiscoveryFailedError(err) { // another group may be broken
			return false, err
		}
		listed := sets.New[schema.GroupVersionKind]()
		for _, list := range lists {
			for _, resource := range list.APIResources {
				listed.Insert(schema.FromAPIVersionAndKind(list.GroupVersion, resource.Kind))
			}
		}
		return listed.HasAll(kinds...), nil
	})
}

// waitForGarbageCollector returns once the garbage collector has deleted a ConfigMap whose owners, one of each kind, do
// not exist. Each attempt has a new ConfigMap, because the collector backs off from one whose owners it does not know.
func waitForGarbageCollector(ctx context.Context, client dynamic.Interface, kinds []schema.GroupVersionKind) error {
	const attemptTimeout = time.Second
	configMaps := kube.ConfigMaps.In(client, metav1.NamespaceSystem)
	for len(kinds) > 0 {
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "slipwaytest-"}}
		for _, kind := range kinds {
			probe.OwnerReferences = append(probe.OwnerReferences, metav1.OwnerReference{
				APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: "none", UID: uuid.NewUUID(),
			})
		}
		probe, err := configMaps.Create(ctx, probe)
		if err != nil {
			return err
		}
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		_, _ = configMaps.WaitFor(attempt, probe.Name, func(c *corev1.ConfigMap) (bool, error) { return c == nil, nil })
		cancel()

		switch err := configMaps.Delete(ctx, probe.Name, probe.UID); {
		case apierrors.IsNotFound(err):
			return nil
		case err != nil:
			return err
		}
	}
	return nil
}
