package helm

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestWhereHelmFindsARelease(t *testing.T) {
	for want, release := range map[string]state.HelmRelease{
		"--repo=https://example.com/charts -- app web": {
			Chart: &state.Chart{Repository: "https://example.com/charts", Name: "web"},
		},
		"--no-hooks -- app oci://example.com/charts/web": {
			Chart: &state.Chart{Repository: "oci://example.com/charts/", Name: "web", SkipHooks: true},
		},
		`--set-file=manifests=https://example.com/a\,b=/data/kubeconfig -- app /data/chart`: {
			ManifestsURL: "https://example.com/a,b=/data/kubeconfig",
		},
	} {
		release.Name = "app"
		line := strings.Join(installCommand(release, false).args, " ")
		assert.True(t, strings.HasSuffix(line, want), line)
	}
}

func TestOnlyALoopbackSourceGetsAPort(t *testing.T) {
	for source, want := range map[string][]uint16{
		"http://127.0.0.10:8080/a": {8080},
		"oci://localhost/charts":   {443},
		"https://example.com:8080": nil,
		"http://127.0.0.1:16443":   nil,
		"http://127.0.0.1:99999":   nil,
		"":                         nil,
	} {
		assert.Equal(t, want, loopbackPorts(source), source)
	}
}

func TestHelmsErrorIsOneBoundedLine(t *testing.T) {
	explain := func(lines ...string) error {
		var output errorOutput
		for _, line := range lines {
			output.addLine([]byte(line + "\n"))
		}
		return output.explain(errors.New("exit status 1"))
	}
	assert.EqualError(t, explain("level=WARN", "Error: a.yaml:1", "  nil pointer"), "a.yaml:1 nil pointer")
	assert.EqualError(t, explain("level=WARN"), "helm ended with exit status 1")
	assert.ErrorContains(t, explain("Error: failed to fetch: 403 Forbidden"), "--egress-allow")
	assert.Less(t, len(explain("Error: x", strings.Repeat("y", 2*maxErrorBytes), "z").Error()), maxErrorBytes)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestOnlyAHookThatNeedsAMissingNodeIsRefused(t *testing.T) {
	const (
		jobs, configMaps = "/apis/batch/v1/namespaces/a/jobs/x", "/api/v1/namespaces/a/configmaps/x"
		hook, plain      = `{"metadata":{"annotations":{"helm.sh/hook":"pre-install"}}}`, `{"metadata":{}}`
	)
	for _, test := range []struct {
		path, body string
		hasNodes   bool
		want       int
	}{
		{jobs, hook, false, http.StatusForbidden},
		{"/api/v1/namespaces/a/pods/x", hook, false, http.StatusForbidden},
		{jobs, hook, true, http.StatusOK},
		{jobs, plain, false, http.StatusOK},
		{configMaps, hook, false, http.StatusOK},
	} {
		api := roundTripper(func(r *http.Request) (*http.Response, error) {
			body, err := io.ReadAll(r.Body)
			require.NoError(t, err)
			assert.Equal(t, test.body, string(body))
			assert.Equal(t, []string{v1alpha1.TemplateUser}, r.Header.Values(k3s.UserHeader))
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		})
		response := httptest.NewRecorder()
		newAPIProxy(api, func() bool { return test.hasNodes }).ServeHTTP(response,
			httptest.NewRequestWithContext(t.Context(), http.MethodPatch, test.path, strings.NewReader(test.body)))
		assert.Equal(t, test.want, response.Code, test)
	}
}
