package userclient

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
)

func TestATokenGoesOnlyToTheOperatorsFront(t *testing.T) {
	front := func(url, authority string) corev1.ConfigMap {
		return corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: "front.a"},
			Data:       map[string]string{"url": url, "ca.crt": authority},
		}
	}
	listed := func(name string) corev1.ConfigMap {
		return corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "installation." + name}}
	}
	records := map[string][]corev1.ConfigMap{
		"root:slipway":  {front("https://first.invalid", "first"), listed("deleted"), listed("second")},
		"second":        {front("https://second.invalid", "second")},
		"root:unlisted": {front("https://unlisted.invalid", "unlisted")},
		"root:tenant":   {front("https://tenant.invalid", "tenant")},
	}
	kcp := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, in := kube.SplitHost(r.URL.Path)
		items, found := records[in.String()]
		if !found || strings.HasSuffix(r.Header.Get("Authorization"), "service-account") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		list := corev1.ConfigMapList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}, Items: items}
		_ = json.NewEncoder(w).Encode(list) // the client would report a failure
	}))
	defer kcp.Close()

	const (
		own        = "/services/slipway/vault/ws"
		first      = "https://first.invalid" + own
		second     = "https://second.invalid" + own
		unlisted   = "https://unlisted.invalid" + own
		tenant     = "https://tenant.invalid" + own
		samePrefix = "https://first.invalid.tenant.invalid" + own

		unknown      = "published no such front"
		wrongAddress = "not this object's address"
	)
	for name, c := range map[string]struct{ url, ca, token, variable, wantErr string }{
		"the default installation":  {url: first, ca: "first"},
		"a listed installation":     {url: second, ca: "second"},
		"a service account":         {url: second, ca: "second", token: "service-account"},
		"a user-named installation": {url: unlisted, ca: "unlisted", variable: "root:unlisted"},
		"a tenant's look-alike":     {url: tenant, ca: "tenant", wantErr: unknown},
		"a tenant's CA":             {url: first, ca: "tenant", wantErr: unknown},
		"no CA":                     {url: first, wantErr: unknown},
		"a host with that prefix":   {url: samePrefix, ca: "first", wantErr: unknown},
		"no TLS":                    {url: "http://first.invalid" + own, ca: "first", wantErr: wrongAddress},
		"another workspace's Vault": {url: first + "2", ca: "first", wantErr: wrongAddress},
		"forbidden records":         {url: first, ca: "first", variable: "root:closed", wantErr: "slipway install"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(frontinfo.WorkspaceVariable, c.variable)
			w, err := NewForConfig(&rest.Config{Host: kcp.URL + "/clusters/root:tenant", BearerToken: c.token})
			require.NoError(t, err)
			server, err := w.Vaults.VerifiedServer(t.Context(), &v1alpha1.Vault{
				ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"kcp.io/cluster": "ws"}},
				Status:     v1alpha1.VaultStatus{URL: c.url, URLCertificateAuthority: c.ca},
			})
			if c.wantErr != "" {
				require.ErrorContains(t, err, c.wantErr)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.url, server.Server)
		})
	}
}

func TestAUsersOwnAuthorityReplacesThatOfTheStatus(t *testing.T) {
	authority, err := pki.NewCA("front")
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "ca.pem")
	t.Setenv(frontinfo.AuthorityVariable, file)
	const path = "/services/slipway/vault/ws"
	verify := func(url string) (*clientcmdapi.Cluster, error) {
		return new(Workspace).verifyServer(t.Context(), url, "tenant", path)
	}

	require.NoError(t, os.WriteFile(file, nil, 0o600))
	_, err = verify("https://front.invalid" + path)
	require.ErrorContains(t, err, frontinfo.AuthorityVariable)

	require.NoError(t, os.WriteFile(file, []byte(authority.Cert), 0o600))
	server, err := verify("https://front.invalid" + path)
	require.NoError(t, err)
	require.Equal(t, authority.Cert, string(server.CertificateAuthorityData))
	for _, url := range []string{
		"http://front.invalid" + path, "https://front.invalid/services/slipway/vault/other/v1/secret/data" + path,
	} {
		_, err = verify(url)
		require.ErrorContains(t, err, "not this object's address")
	}
}

func TestASecretsKubeconfigRunsNothingAndReadsNoFile(t *testing.T) {
	server := &clientcmdapi.Cluster{
		Server: "https://front.invalid", TLSServerName: "name", CertificateAuthorityData: []byte("ca"),
	}
	user := &clientcmdapi.AuthInfo{ClientCertificateData: []byte("cert"), ClientKeyData: []byte("key")}
	genuine, err := kube.Kubeconfig("dev", server, user)
	require.NoError(t, err)
	user.TokenFile, user.Exec = "kcp.token", &clientcmdapi.ExecConfig{Command: "program"}
	forged, err := kube.Kubeconfig("prod", server, user)
	require.NoError(t, err)

	cleaned, err := sanitizeKubeconfig(forged, "dev")
	require.NoError(t, err)
	require.Equal(t, string(genuine), string(cleaned))
}
