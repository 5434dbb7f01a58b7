package clusterdump

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// responses holds a cluster's answers in YAML, by path and continue token. Every secret text has "s3" in it.
var responses = map[string]string{
	"/api": `{versions: [v1]}`,
	"/api/v1": `{groupVersion: v1, resources: [{name: secrets, verbs: [list]}, {name: pods, verbs: [list]},
    {name: configmaps, verbs: [list]}, {name: events, verbs: [list]}, {name: bindings, verbs: [create]},
    {name: services, verbs: [list]}, {name: broken, verbs: [list]}]}`,
	"/apis": `{groups: [{name: a.test, preferredVersion: {version: v2},
    versions: [{groupVersion: a.test/v2, version: v2}]}]}`,
	"/apis/a.test/v2": `{groupVersion: a.test/v2, resources: [{name: things, verbs: [list]}]}`,
	"/apis/apiextensions.k8s.io/v1/customresourcedefinitions": `{kind: List, items: [{kind: CustomResourceDefinition,
    spec: {group: a.test, names: {plural: things}, versions: [{name: v1, served: true, storage: true}]}}]}`,
	"/apis/a.test/v1/things": `{kind: List, items: [{kind: Thing, metadata: {name: t},
    spec: {manifest: {kind: Secret, stringData: {a: s3-in-a-template}}}}]}`,
	"/api/v1/services": `{kind: List, items: []}`,
	"/api/v1/secrets": `{kind: List, metadata: {continue: "2"}, items: [{kind: Secret, data: {pin: ` + b64("s3") + `},
    metadata: {name: first, annotations: {kapp.k14s.io/original: s3-earlier}}}]}`,
	"/api/v1/secrets2": fmt.Sprintf(`{kind: List, items: [{kind: Secret, metadata: {name: second},
    data: {password: %s, file: %s, user: %s, namespace: %s}}]}`,
		b64(`s3"<quoted>`), b64("s3-line-1\n  s3-line-2\n"), b64("database"), b64("default")),
	"/api/v1/configmaps": `{kind: List, items: [{kind: ConfigMap, metadata: {name: database, namespace: default,
    managedFields: [{manager: kubectl}], annotations: {kubectl.kubernetes.io/last-applied-configuration: s3-earlier}},
    data: {json: '{"p":"s3\"\u003cquoted\u003e"}', encoded: ` + b64(`s3"<quoted>`) + `, plain: default}}]}`,
	"/api/v1/pods": `{kind: List, items: [{kind: Pod, metadata: {name: web, namespace: default},
    spec: {containers: [{env: [{value: 's3"<quoted>'}]}]},
    status: {initContainerStatuses: [{name: init, state: {terminated: {}}}], containerStatuses: [
      {name: crashing, state: {waiting: {}}, lastState: {terminated: {}}}, {name: new, state: {waiting: {}}}]}}]}`,
}

func serveCluster(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if r.URL.Path == "/api/v1/namespaces/default/pods/web/log" {
		fmt.Fprintf(w, "%s %s\n12:00 s3-line-2\n", query.Get("container"), query.Get("previous"))
		return
	}
	response, ok := responses[r.URL.Path+query.Get("continue")]
	content, err := yaml.YAMLToJSON([]byte(response))
	if !ok || err != nil {
		http.Error(w, fmt.Sprint(err), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(content)
}

func newDumper(t *testing.T) *Dumper {
	server := httptest.NewServer(http.StripPrefix("/prefix", http.HandlerFunc(serveCluster)))
	t.Cleanup(server.Close)
	d, err := New(t.Context(), &rest.Config{Host: server.URL + "/prefix"})
	require.NoError(t, err)
	return d
}

func TestSave(t *testing.T) {
	dir := t.TempDir()
	err := newDumper(t).Save(t.Context(), dir)
	require.ErrorContains(t, err, "the folder objects is incomplete: broken.yaml")
	assert.NotContains(t, err.Error(), "\n", "something else has failed too")

	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(os.DirFS(dir), path)
		files[path] = string(content)
		return err
	}))
	want := map[string][]string{
		"objects/secrets.yaml":                   {"pin: <redacted>", "password: <redacted>", "name: second"},
		"objects/configmaps.yaml":                {"name: database", "encoded: <redacted>", "plain: default"},
		"objects/pods.yaml":                      {"value: <redacted>"},
		"objects/things.a.test.yaml":             {"a: <redacted>"},
		"pods/default/web/init.log":              {"init false\n12:00 <redacted>\n"},
		"pods/default/web/crashing.previous.log": {"crashing true\n"},
	}
	assert.Len(t, files, len(want))
	for path, texts := range want {
		for _, text := range texts {
			assert.Contains(t, files[path], text, path)
		}
		assert.NotRegexp(t, "s3|czM|managedFields", files[path], path)
	}
}

func TestNothingIsSavedWithoutTheSecrets(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	_, err := New(t.Context(), &rest.Config{Host: server.URL})
	assert.ErrorContains(t, err, "read the Secrets")
}

func TestCopyDropsAHalfLine(t *testing.T) {
	cut := errors.New("cut")
	var out strings.Builder
	err := newDumper(t).Redactor.Copy(&out, io.MultiReader(strings.NewReader("whole\ns3-li"), iotest.ErrReader(cut)))
	require.ErrorIs(t, err, cut)
	assert.Equal(t, "whole\n", out.String())
}

func TestFolderIsBounded(t *testing.T) {
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	defer root.Close()
	f := newFolder(root, "f")
	f.bytesLeft.Store(8)
	f.save("large", func(w io.Writer) error {
		return (&Redactor{}).Copy(w, strings.NewReader("fits\ndoes not\n"))
	})
	require.ErrorIs(t, f.wait(), errFull)
	content, err := root.ReadFile("f/large")
	require.NoError(t, err)
	assert.Equal(t, "fits\n", string(content))
}
