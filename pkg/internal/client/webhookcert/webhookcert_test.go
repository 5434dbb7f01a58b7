package webhookcert

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
)

var targets = []tunnel.Target{
	{Namespace: "ns", Service: "web", Port: 443},
	{Host: tunnel.Localhost, Port: 9443},
	{Host: "hooks.example.test", Port: 443},
}

func TestEnsureKeepsACertificateWhileItFits(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	ensure := func(targets []tunnel.Target) []byte {
		ca, err := Ensure(dir, targets)
		require.NoError(t, err)
		return ca
	}
	first := ensure(targets[:1])
	assert.Equal(t, first, ensure(targets[:2]))
	second := ensure(targets)
	assert.NotEqual(t, first, second)
	assert.True(t, isValid(dir, second, []string{"web.ns.svc", "127.0.0.1", "hooks.example.test"}))

	require.NoError(t, os.Remove(filepath.Join(dir, keyFile)))
	assert.True(t, isValid(dir, ensure(targets), []string{"web.ns.svc"}))
}

func TestEnsureLeavesAUsersFiles(t *testing.T) {
	own, err := pki.NewCA("own")
	require.NoError(t, err)
	for name, content := range map[string]string{caFile: own.Cert, certFile: own.Cert, keyFile: own.Key} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := Ensure(filepath.Dir(path), targets)
		require.ErrorContains(t, err, path+" exists")
		kept, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, content, string(kept))
	}
}

func TestInject(t *testing.T) {
	newCA := func(name string) string {
		ca, err := pki.NewCA(name)
		require.NoError(t, err)
		return ca.Cert
	}
	own, earlier, ca := newCA("own"), newCA(caName), newCA(caName)
	const service = "service: {namespace: ns, name: web}"
	for _, tc := range []struct{ name, server, bundle, want, wantLog string }{
		{"no bundle", service, "", ca, "added"},
		{"a placeholder", service, "\n", ca, "added"},
		{"other CAs", service, earlier + own, own + ca, "added"},
		{"it is there", service, ca + own, ca + own, ""},
		{"another port", "service: {namespace: ns, name: web, port: 8443}", own, own, ""},
		{"the loopback", "url: 'https://127.0.0.1:9443/a'", "", ca, "added"},
		{"a host with its own CA", "url: 'https://hooks.example.test/a'", own, own + ca, "added"},
		{"a host with a public CA", "url: 'https://hooks.example.test/a'", "", "", "warning"},
		{"another host", "url: 'https://other.example.test'", own, own, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			encode := func(bundle string) string { return base64.StdEncoding.EncodeToString([]byte(bundle)) }
			object := &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, `{apiVersion: admissionregistration.k8s.io/v1,
  kind: ValidatingWebhookConfiguration, metadata: {name: a}, webhooks: [{clientConfig: {%s, caBundle: %q}}]}`,
				tc.server, encode(tc.bundle)), object))
			var log string
			in := &Injector{
				Client: fake.NewSimpleDynamicClient(runtime.NewScheme(), object), Targets: targets, CA: []byte(ca),
				Log: func(message string) { log, _, _ = strings.Cut(strings.ReplaceAll(message, ":", ""), " ") },
			}
			resource := kube.ValidatingWebhooks.Resource
			in.inject(t.Context(), resource, object.DeepCopy())

			stored, err := in.Client.Resource(resource).Get(t.Context(), "a", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, encode(tc.want), admissionClientConfigs(stored.Object)[0]["caBundle"])
			assert.Equal(t, tc.wantLog, log)
		})
	}
}
