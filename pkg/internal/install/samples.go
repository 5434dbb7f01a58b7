package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/kube"
)

const (
	sampleRolesDir   = "samples/rbac"
	sampleRolePrefix = "slipway-"
)

// SampleRoles returns the names of the files in config/samples/rbac, such as "edit".
func SampleRoles() (names []string) {
	files, _ := config.FS.ReadDir(sampleRolesDir) // it is embedded
	for _, file := range files {
		names = append(names, strings.TrimSuffix(file.Name(), ".yaml"))
	}
	return names
}

// EnsureSampleRole creates the objects of one of SampleRoles, in the file's order, and returns the name of its
// ClusterRole. It leaves an object that exists as it is, because the workspace's admin may have narrowed it.
func EnsureSampleRole(ctx context.Context, client dynamic.Interface, sample string) (string, error) {
	objects, err := sampleObjects(sample)
	if err != nil {
		return "", err
	}
	for _, object := range objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err := client.Resource(resource).Namespace(object.GetNamespace()).
			Create(ctx, object, metav1.CreateOptions{FieldManager: kube.FieldManager})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return "", fmt.Errorf("create %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return sampleRolePrefix + sample, nil
}

// WaitForSampleRole waits until a role has its rights. The developer role gets its rights to write from the provider.
func WaitForSampleRole(ctx context.Context, client dynamic.Interface, name string) error {
	_, err := kube.ClusterRoles.On(client).WaitFor(ctx, name, func(role *rbacv1.ClusterRole) (bool, error) {
		givesOwn := func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Verbs, v1alpha1.VerbOwn) }
		return role != nil && (role.AggregationRule == nil || slices.ContainsFunc(role.Rules, givesOwn)), nil
	})
	if err != nil {
		return fmt.Errorf("the role %s is still read-only, so see the provider's log: %w", name, err)
	}
	return nil
}

// sampleObjects returns a sample's ClusterRole, and after it any objects that the role depends on.
func sampleObjects(sample string) (objects []*unstructured.Unstructured, _ error) {
	raw, err := config.FS.ReadFile(sampleRolesDir + "/" + sample + ".yaml")
	if err != nil {
		return nil, err
	}
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(raw))
	for {
		object := new(unstructured.Unstructured)
		if err := decoder.Decode(object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("decode the sample role %s: %w", sample, err)
		}
		objects = append(objects, object)
	}
}
