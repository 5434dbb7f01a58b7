package uservault

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestAListIsOneRequestForEachFolder(t *testing.T) {
	var requests atomic.Int32
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		assert.Equal(t, "deleted=false&list=true", r.URL.RawQuery)
		body, found := map[string]string{
			"/v1/secret/metadata":     `{"data": {"keys": ["a", "b #/"]}}`,
			"/v1/secret/metadata/b #": `{"data": {"keys": ["c", "d"]}}`,
		}[strings.TrimSuffix(r.URL.Path, "/")]
		if !found {
			w.WriteHeader(http.StatusNotFound)
			body = `{"errors": []}`
		}
		_, _ = w.Write([]byte(body))
	}))
	defer front.Close()
	client, err := New(&rest.Config{}, &clientcmdapi.Cluster{Server: front.URL})
	require.NoError(t, err)

	paths, err := client.List(t.Context(), "", ListOptions{Recursive: true})
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b #/c", "b #/d"}, paths)
	require.EqualValues(t, 2, requests.Load())
	paths, err = client.List(t.Context(), "absent/", ListOptions{})
	require.NoError(t, err)
	require.Empty(t, paths)
}
