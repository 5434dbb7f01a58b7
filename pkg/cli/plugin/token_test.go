package plugin

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
)

// The status of the workspace's Cluster and Vault names a server that the operator has not published.
func TestNoCommandFollowsAForgedStatus(t *testing.T) {
	kcp := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		object := func(kind, name, url string) string {
			return fmt.Sprintf(`{"apiVersion": "slipway.dev/v1alpha1", "kind": %q,
				"metadata": {"name": %q, "annotations": {"kcp.io/cluster": "ws"}},
				"status": {"id": "id", "URL": "https://%s/services/slipway/%s",
					"conditions": [{"type": "Ready", "status": "True"}]}}`,
				kind, name, r.Host, url)
		}
		w.Header().Set("Content-Type", "application/json")
		switch last := path.Base(r.URL.Path); {
		case strings.HasPrefix(r.URL.Path, "/services/"):
			t.Errorf("a request went to %s", r.URL)
		case last == "default":
			fmt.Fprint(w, object("Vault", "default", "vault/ws"))
		case last == "clusters":
			cluster := object("Cluster", "dev", "cluster/ws/dev")
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "List", "items": [%s]}`, cluster)
		case last == "configmaps":
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "List", "items": []}`)
		case last == "selfsubjectaccessreviews":
			var review json.RawMessage
			_ = json.NewDecoder(r.Body).Decode(&review)
			fmt.Fprintf(w, "%s", review)
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer kcp.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: kcp.Certificate().Raw})
	kubeconfig, err := kube.Kubeconfig("kcp",
		&clientcmdapi.Cluster{Server: kcp.URL + "/clusters/root:tenant", CertificateAuthorityData: authority},
		&clientcmdapi.AuthInfo{Token: "token"})
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(file, kubeconfig, 0o600))

	for _, line := range []string{"secret list", "secret env", "kubeconfig dev --login", "logs dev", "audit dev"} {
		t.Run(line, func(t *testing.T) {
			root := newRootCommand()
			root.SetArgs(append(strings.Fields(line), "--kubeconfig", file, "--timeout=20s"))
			root.SetOut(io.Discard)
			root.SetErr(io.Discard)
			require.ErrorContains(t, root.ExecuteContext(t.Context()), "not sending your kcp token")
		})
	}
}
