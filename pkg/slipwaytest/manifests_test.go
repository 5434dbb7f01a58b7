package slipwaytest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

const (
	crdYAML = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: NAME
spec:
  group: a.test
`
	webhookYAML = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook}
`
)

func namedCRD(name string) string { return strings.Replace(crdYAML, "NAME", name, 1) }

func folderWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}

func TestLoadCRDs(t *testing.T) {
	const asJSON = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
	"metadata": {"name": "d"}}`
	dir := folderWith(t, map[string]string{
		"two.yaml":           "# generated\n---\n" + namedCRD("a") + "---\n---\n" + namedCRD("b"),
		"windows.YML":        "\uFEFF" + strings.ReplaceAll("---\n"+namedCRD("c"), "\n", "\r\n"),
		"list.json":          `{"kind": "List", "items": [` + asJSON + `]}`,
		"kustomization.yaml": "resources: [two.yaml]",
		"patch.yaml":         "- op: add",
		"other.yaml":         webhookYAML,
		"README.md":          "a: b: c",
		"._two.yaml":         "\x00\x05",
		"sub/e.yaml":         namedCRD("e"),
	})
	crds, err := (&Environment{CRDDirectoryPaths: []string{dir, filepath.Join(dir, "two.yaml")}}).loadCRDs()
	require.NoError(t, err)
	var names []string
	for _, c := range crds {
		names = append(names, c.Name)
	}
	assert.Equal(t, []string{"a", "b", "c", "d"}, names)
}

func TestMistakesShowBeforeThereIsACluster(t *testing.T) {
	for _, tc := range []struct{ crds, webhooks, want string }{
		{webhookYAML, webhookYAML, "has no CustomResourceDefinition"},
		{crdYAML, crdYAML, "has no webhook configuration"},
		{crdYAML + "---\na: b: c", webhookYAML, "a.yaml, document 2"},
		{crdYAML + "  scop: Cluster", webhookYAML, `a.yaml: CustomResourceDefinition NAME: strict decoding error`},
		{strings.Replace(crdYAML, "/v1", "/v1beta1", 1), webhookYAML, "has to be apiextensions.k8s.io/v1"},
		{crdYAML, webhookYAML + "---\n" + webhookYAML, "two webhook configurations are named hook"},
		{crdYAML, webhookYAML, "is not a kcp workspace"},
	} {
		env := &Environment{
			Cluster:           Options{KCP: &rest.Config{Host: "no-workspace"}},
			CRDDirectoryPaths: []string{folderWith(t, map[string]string{"a.yaml": tc.crds})},
		}
		env.WebhookInstallOptions.Paths = []string{folderWith(t, map[string]string{"b.yaml": tc.webhooks})}
		_, err := env.Start()
		require.ErrorContains(t, err, tc.want)
		assert.NoDirExists(t, env.WebhookInstallOptions.LocalServingCertDir)
		assert.NoError(t, env.Stop())
	}

	_, err := (&Environment{CRDDirectoryPaths: []string{filepath.Join(t.TempDir(), "missing")}}).Start()
	require.ErrorIs(t, err, os.ErrNotExist)
	_, err = new(Environment).AddUser(User{Name: "jane"}, nil)
	assert.ErrorContains(t, err, "not running")
}

type hub struct{ corev1.ConfigMap }

func (*hub) Hub() {}

func TestWhichCRDsAreConverted(t *testing.T) {
	newScheme := func(versions map[string]runtime.Object) *runtime.Scheme {
		s := runtime.NewScheme()
		for version, object := range versions {
			s.AddKnownTypeWithName(schema.GroupVersionKind{Group: "a.test", Version: version, Kind: "A"}, object)
		}
		return s
	}
	spoke := &corev1.ConfigMap{}
	for _, tc := range []struct {
		name     string
		types    map[string]runtime.Object
		ignore   bool
		versions int
		want     apiextensionsv1.ConversionStrategyType
	}{
		{"a hub and a spoke", map[string]runtime.Object{"v1": &hub{}, "v2": spoke}, false, 2, "Webhook"},
		{"no hub", map[string]runtime.Object{"v1": &corev1.Secret{}, "v2": spoke}, false, 2, "None"},
		{"only the hub", map[string]runtime.Object{"v1": &hub{}}, false, 2, "None"},
		{"the scheme is ignored", nil, true, 2, "Webhook"},
		{"one version", nil, true, 1, "None"},
	} {
		env := &Environment{Scheme: newScheme(tc.types), endpoint: &webhookEndpoint{}}
		env.WebhookInstallOptions.IgnoreSchemeConvertible = tc.ignore
		c := &crd{}
		c.Spec.Group, c.Spec.Names.Kind = "a.test", "A"
		c.Spec.Versions = make([]apiextensionsv1.CustomResourceDefinitionVersion, tc.versions)
		assert.Equal(t, tc.want, env.conversionFor(c).Strategy, tc.name)
	}
}

func TestRedirectKeepsThePath(t *testing.T) {
	endpoint := &webhookEndpoint{address: "127.0.0.1:9", ca: []byte("ca")}
	for want, config := range map[string]admissionv1.WebhookClientConfig{
		"https://127.0.0.1:9/a": {Service: &admissionv1.ServiceReference{Path: new("/a")}},
		"https://127.0.0.1:9":   {Service: &admissionv1.ServiceReference{}},
		"https://127.0.0.1:9/b": {URL: new("https://hooks.example.test/b"), CABundle: []byte("other")},
	} {
		endpoint.redirect(&config)
		assert.Equal(t, admissionv1.WebhookClientConfig{URL: &want, CABundle: endpoint.ca}, config)
	}
}
