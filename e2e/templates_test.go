//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func templateYAML(name, spec string) string {
	return fmt.Sprintf("apiVersion: slipway.dev/v1alpha1\nkind: ClusterTemplate\nmetadata: {name: %s}\nspec: %s\n",
		name, spec)
}

func helmCommand(t *testing.T, args ...string) stack.Command {
	t.Helper()
	require.NotEmpty(t, os.Getenv("SLIPWAY_HELM"), "SLIPWAY_HELM is not set: run make e2e, which installs Helm")
	return stack.Command{Path: os.Getenv("SLIPWAY_HELM"), Args: args}
}

// helmReleases returns "namespace/name revision status" for each release that helm list shows.
func helmReleases(t *testing.T, c stack.Cluster) (releases []string) {
	t.Helper()
	list := helmCommand(t, "list", "--all-namespaces", "--output=json")
	list.Env = c.Env()
	var listed []struct{ Namespace, Name, Revision, Status string }
	require.NoError(t, json.Unmarshal([]byte(list.Run(t)), &listed))
	for _, r := range listed {
		releases = append(releases, fmt.Sprintf("%s/%s %s %s", r.Namespace, r.Name, r.Revision, r.Status))
	}
	return releases
}

// chartRepository is a Helm repository on the loopback.
type chartRepository struct {
	dir, url string
	requests atomic.Int64
}

func startChartRepository(t *testing.T, host string) *chartRepository {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", host+":0")
	require.NoError(t, err)
	r := &chartRepository{dir: t.TempDir()}
	server := &httptest.Server{Listener: listener, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			r.requests.Add(1)
			http.FileServer(http.Dir(r.dir)).ServeHTTP(w, req)
		}),
	}}
	server.Start()
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

// publish packages charts' folders, and writes the index.
func (r *chartRepository) publish(t *testing.T, charts ...string) {
	t.Helper()
	helmCommand(t, append([]string{"package", "--destination", r.dir}, charts...)...).Run(t)
	helmCommand(t, "repo", "index", r.dir, "--url", r.url).Run(t)
}

// chart returns an entry of a template's content, for a chart of smallChart's.
func (r *chartRepository) chart(name, more string) string {
	return fmt.Sprintf("{name: %s, chart: {repository: %q, name: %[1]s, version: 1.0.0, %[3]s}}", name, r.url, more)
}

// flannelChart returns the folder and the version of Flannel's own chart, from the module that k3s is built with.
func flannelChart(t *testing.T) (dir, version string) {
	t.Helper()
	var module struct{ Dir string }
	output := stack.Command{Path: "go", Args: []string{
		"mod", "download", "-json", "-modfile=../config/components/k3s.mod", "github.com/flannel-io/flannel",
	}}.Run(t)
	require.NoError(t, json.Unmarshal([]byte(output), &module))
	dir = filepath.Join(module.Dir, "chart", "kube-flannel")
	_, rest, _ := strings.Cut(readFile(t, dir, "Chart.yaml"), "\nversion: ")
	version, _, _ = strings.Cut(rest, "\n")
	return dir, version
}

// smallChart writes a chart with these templates, and returns its folder.
func smallChart(t *testing.T, name string, templates ...string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "templates"), 0o700))
	writeFile(t, filepath.Join(dir, "Chart.yaml"), "{apiVersion: v2, name: "+name+", version: 1.0.0}")
	for i, template := range templates {
		writeFile(t, filepath.Join(dir, "templates", fmt.Sprint(i, ".yaml")), template)
	}
	return dir
}

const platformTemplate = `
  parameters:
    - {name: cidr, default: 10.50.0.0/16}
    - {name: note}
    - {name: size, type: Integer, default: "1"}
  cluster:
    mount: false
    networking: {cni: None, podCIDR: $(params.cidr)}
    secrets: {paths: [platform]}
  content:
    - name: base
      manifests:
        - {apiVersion: example.com/v1, kind: Widget, metadata: {name: first}, size: $(params.size)}
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: note}, data: {note: $(params.note), edition: %s}}
        - {apiVersion: v1, kind: Namespace, metadata: {name: kube-flannel, labels: {tier: system}}}
        - {apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {tier: apps}}}
        - apiVersion: external-secrets.io/v1
          kind: ExternalSecret
          metadata: {name: login}
          spec:
            secretStoreRef: {kind: ClusterSecretStore, name: workspace}
            dataFrom: [{extract: {key: platform}}]
        - apiVersion: apiextensions.k8s.io/v1
          kind: CustomResourceDefinition
          metadata: {name: widgets.example.com}
          spec:
            group: example.com
            scope: Namespaced
            names: {kind: Widget, plural: widgets}
            versions:
              - name: v1
                served: true
                storage: true
                schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer}}}}
    - name: flannel
      namespace: kube-flannel
      chart: {repository: %q, name: flannel, version: %s, values: {podCidr: $(params.cidr)}}
    - {name: fetched, namespace: fetched, manifestsURL: "%[2]s/a,b.yaml"}
`

func waitForTemplate(t *testing.T, w stack.Workspace, name, reason string, wanted ...string) {
	t.Helper()
	w.WaitForReason(t, name, v1alpha1.ConditionTemplateReady, reason, wanted...)
}

func TestATemplateWithARealChart(t *testing.T) {
	parallel(t, 60*time.Second)
	w, repository := shared.Workspace(t, stack.Bound, "alice"), startChartRepository(t, allowedHost)
	chart, version := flannelChart(t)
	repository.publish(t, chart)
	// The file is as an editor on Windows saves it.
	writeFile(t, filepath.Join(repository.dir, "a,b.yaml"),
		"\ufeffapiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: one}\r\n---\r\n"+
			objectYAML("ConfigMap", "two")+"\r\n")
	publishEdition := func(edition string) {
		w.Apply(t, templateYAML("platform", fmt.Sprintf(platformTemplate, edition, repository.url, version)))
	}
	publishEdition("first")
	const note = "a, b\n---\nkind: x # {{ fail \"ran\" }} $(params.size) <no value> \u2028\"'"
	c := w.Create(t, "dev", "--template=platform", "--param=note="+note, "--param=size=7")
	edition := func(c stack.Cluster) string { return jsonPath(t, c.Login, "{.data.edition}", "configmap/note") }

	t.Run("the cluster has the settings and the content when create returns", func(t *testing.T) {
		assert.Equal(t, "10.50.0.0/16", c.Spec.Networking.PodCIDR)
		assert.Equal(t, []string{
			"default/base 1 deployed", "default/base-crds 1 deployed", "fetched/fetched 1 deployed",
			"kube-flannel/flannel 1 deployed",
		}, helmReleases(t, c))
		stack.Contains(t, c.Kubectl("get", "configmap,daemonset", "-n", "kube-flannel", "-o", "yaml").Run(t),
			`"Network": "10.50.0.0/16"`, "kind: DaemonSet")
		assert.Equal(t, note, jsonPath(t, c.Login, "{.data.note}", "configmap/note"))
		assert.Equal(t, "7", jsonPath(t, c.Login, "{.size}", "widget/first"))
		assert.Equal(t, "apps system",
			jsonPath(t, c.Login, "{.items[*].metadata.labels.tier}", "namespace/default", "namespace/kube-flannel"))
		c.Kubectl("get", "-n", "fetched", "configmap/one", "configmap/two").Run(t)
		stack.Contains(t, w.Plugin("audit", "dev").Run(t), `"username":"slipway:template"`)
	})
	t.Run("the settings stay", func(t *testing.T) {
		assertRefused(t, w.TryPatch(t, "dev", `{"networking":{"cni":"Flannel"}}`), "spec.networking.cni", "immutable")
		w.Patch(t, "dev", `{"secrets":{"paths":null}}`)
		w.WaitForCluster(t, "dev", func(cluster *v1alpha1.Cluster) error {
			return stack.Expect(len(cluster.Spec.Secrets.Paths) == 1, "the paths are %v", cluster.Spec.Secrets.Paths)
		})
	})
	t.Run("a change of the template applies when the Cluster asks for it", func(t *testing.T) {
		publishEdition("second")
		fetched := repository.requests.Load()
		sleepCluster(t, w, shared, c)
		waitForTemplate(t, w, "dev", v1alpha1.ReasonApplied)
		assert.Equal(t, "first", edition(c))

		w.Patch(t, "dev", `{"template":{"updatedAt":"now"}}`)
		waitForTemplate(t, w, "dev", v1alpha1.ReasonApplied)
		assert.Equal(t, "second", edition(c))
		assert.Contains(t, helmReleases(t, c), "default/base 2 deployed")
		assert.Equal(t, fetched, repository.requests.Load(), "neither a wake nor an update fetches what is unchanged")

		w.Patch(t, "dev", `{"template":{"parameters":{"cidr":"10.60.0.0/16"}}}`)
		waitForTemplate(t, w, "dev", v1alpha1.ReasonInvalidTemplate, "podCIDR", "immutable", "keeps its current")
		w.Patch(t, "dev", `{"template":{"parameters":{"cidr":null}}}`)
	})
	t.Run("a cluster outlives its template, also through an undelete", func(t *testing.T) {
		before := helmReleases(t, c)
		w.Kubectl("delete", "clustertemplate", "platform").Run(t)
		w.Plugin("delete", "dev").Run(t)
		w.Plugin("undelete", "dev").Run(t)
		waitForTemplate(t, w, "dev", v1alpha1.ReasonApplied)
		assert.Equal(t, before, helmReleases(t, w.Connect(t, "dev")))
	})
}

// minimalTemplateYAML returns a template of a cluster with no mount and no secrets.
func minimalTemplateYAML(name, content string) string {
	return templateYAML(name, "{cluster: {mount: false, secrets: {enabled: false}}, content: ["+content+"]}")
}

const hookJob = `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {helm.sh/hook: post-install}},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: migrate, image: migrate}]}}}}`

func TestTemplatesThatFail(t *testing.T) {
	parallel(t, 60*time.Second)
	w, repository := shared.Workspace(t, stack.Bound, "alice"), startChartRepository(t, allowedHost)
	repository.publish(t,
		smallChart(t, "broken", "{{ .Values.missing.field }}"),
		smallChart(t, "refused", objectYAML("ConfigMap", "accepted"), objectYAML("Service", "portless")),
		smallChart(t, "hooked", objectYAML("ConfigMap", "hooked"), hookJob),
		smallChart(t, "large", `{{ repeat 700000000 "x" }}`),
	)
	requireNoCluster := func(t *testing.T) {
		t.Helper()
		assert.Empty(t, w.Kubectl("get", "clusters,deletedclusters,secrets", "-o", "name").Run(t))
	}

	t.Run("a bad parameter leaves nothing behind", func(t *testing.T) {
		w.Kubectl("apply", "-f", "../config/samples/clustertemplate.yaml").Run(t)
		for wanted, flags := range map[string][]string{
			"the parameter team is required":      {"--template=team"},
			`pods is "many", but must be a whole`: {"--template=team", "--param=team=a", "--param=pods=many"},
			`no parameter "taem": it has team`:    {"--template=team", "--param=taem=a"},
			"spec.idleTimeout conflicts with":     {"--template=team", "--param=team=a", "--idle-timeout=1h"},
			"there is no template taem":           {"--template=taem"},
		} {
			w.Plugin(append([]string{"create", "dev"}, flags...)...).Fails(t, wanted, "has been removed")
		}
		stack.Contains(t, w.Plugin("__complete", "create", "dev", "--template", "t").Run(t), "team\n")
		w.Plugin("run", "--template=team", "--param=team=A", "--", "true").Fails(t, `team is "A", but must match`)
		requireNoCluster(t)
	})
	t.Run("a bad chart leaves nothing behind", func(t *testing.T) {
		w.Apply(t, minimalTemplateYAML("broken", repository.chart("broken", "")))
		w.Plugin("create", "dev", "--template=broken").Fails(t,
			"has been removed", "install broken", "broken/templates/0.yaml", ".Values.missing.field")
		requireNoCluster(t)
		for _, cluster := range shared.Status(t).Clusters {
			assert.NotEqual(t, w.Path, cluster.Workspace, "the host still has a cluster")
		}
	})
	t.Run("the schema", func(t *testing.T) {
		assertRefused(t, w.TryApply(t, minimalTemplateYAML("bad", "{name: empty}")), "exactly one of")
		localFile := "{name: a, manifestsURL: a.yaml}"
		assertRefused(t, w.TryApply(t, minimalTemplateYAML("bad", localFile)), "must be an http")
		twice := repository.chart("a", "") + "," + repository.chart("a", "")
		assertRefused(t, w.TryApply(t, minimalTemplateYAML("bad", twice)), "a name of its own")
	})

	// A cluster follows its template while the install fails, so one cluster shows each failure in turn.
	w.Apply(t, stack.ClusterYAML("yaml", "{template: {name: app}}"))
	waitForTemplate(t, w, "yaml", v1alpha1.ReasonTemplateNotFound)
	w.Apply(t, minimalTemplateYAML("app", repository.chart("absent", "")))
	w.WaitForReady(t, "yaml", v1alpha1.ReasonServing)
	waitForTemplate(t, w, "yaml", v1alpha1.ReasonInstallFailed, `chart "absent"`, "not found")
	c := w.Connect(t, "yaml")
	failsWith := func(t *testing.T, content string, wanted ...string) {
		t.Helper()
		w.Apply(t, minimalTemplateYAML("app", content))
		waitForTemplate(t, w, "yaml", v1alpha1.ReasonInstallFailed, wanted...)
		assert.Empty(t, helmReleases(t, c))
	}

	t.Run("a chart that the API server refuses is removed", func(t *testing.T) {
		failsWith(t, repository.chart("refused", ""), "portless", "spec.ports")
		requireNoConfigMap(t, c.Login, "accepted")
	})
	t.Run("a hook that needs a node", func(t *testing.T) {
		failsWith(t, repository.chart("hooked", ""), "the Job migrate needs a node", "skipHooks")
	})
	t.Run("a repository that the egress policy refuses", func(t *testing.T) {
		private := startChartRepository(t, "127.0.0.11")
		failsWith(t, private.chart("private", ""), "egress policy")
		assert.Zero(t, private.requests.Load())
	})
	t.Run("a chart that needs too much memory", func(t *testing.T) {
		failsWith(t, repository.chart("large", ""), "more than 512 MB of memory")
		assert.Equal(t, 1, bootCount(t, shared, c.ID()))
	})
	t.Run("a repository whose index is too large", func(t *testing.T) {
		huge := startChartRepository(t, allowedHost)
		writeFile(t, filepath.Join(huge.dir, "index.yaml"),
			readFile(t, repository.dir, "index.yaml")+"# "+strings.Repeat("x", 17<<20))
		failsWith(t, huge.chart("refused", ""), "can take 16 MB together")
	})
	t.Run("the mended template is installed", func(t *testing.T) {
		w.Apply(t, minimalTemplateYAML("app", repository.chart("hooked", "skipHooks: true")))
		waitForTemplate(t, w, "yaml", v1alpha1.ReasonApplied)
		assert.Equal(t, []string{"default/hooked 1 deployed"}, helmReleases(t, c))
	})
}

func TestATemplatesHookIsRunAgainAfterAnInterruption(t *testing.T) {
	parallel(t, 50*time.Second)
	_, flags := newFileDriver(t, "joinTimeout: 1h")
	host := stack.StartStandalone(t, shared, append(flags, "--egress-allow", allowedHost)...)
	w, repository := host.Workspace(t), startChartRepository(t, allowedHost)
	// The Job's controller leaves this Job alone, so Helm waits until the test completes it.
	job := strings.Replace(hookJob, "spec: {", "spec: {managedBy: example.com/test, ", 1)
	repository.publish(t, smallChart(t, "waits", objectYAML("ConfigMap", "waits"), job))
	w.Apply(t, minimalTemplateYAML("app", repository.chart("waits", "")))
	w.Apply(t, stack.ClusterYAML("dev", "{template: {name: app}}"))
	w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	waitForTemplate(t, w, "dev", v1alpha1.ReasonInstallFailed, "needs a node")
	c := w.Connect(t, "dev")
	var lastUID string
	waitForNewJob := func() {
		t.Helper()
		previous := lastUID
		stack.Eventually(t, "a new Job", func() error {
			lastUID = c.Kubectl("get", "job", "migrate", "-o", "jsonpath={.metadata.uid}").Try(t.Context()).Stdout
			return stack.Expect(lastUID != "" && lastUID != previous, "the Job's UID is %q", lastUID)
		})
	}

	w.Plugin("join", "dev").Run(t)
	w.WaitForUpToDate(t, "dev", v1alpha1.ReasonCurrent)
	waitForNewJob()
	killAndWaitForRestart(t, host.Instance, "keeper", c.ID())
	waitForNewJob()
	sleepCluster(t, w, host.Instance, c)
	waitForTemplate(t, w, "dev", v1alpha1.ReasonAtNextWake)
	waitForNewJob()

	now := time.Now().UTC().Format(time.RFC3339)
	c.Kubectl("patch", "job", "migrate", "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
		`{"status":{"startTime":%q,"completionTime":%[1]q,"succeeded":1,"conditions":[
		{"type":"SuccessCriteriaMet","status":"True"},{"type":"Complete","status":"True"}]}}`, now)).Run(t)
	waitForTemplate(t, w, "dev", v1alpha1.ReasonApplied)
	assert.Equal(t, []string{"default/waits 1 deployed"}, helmReleases(t, c))
	requireConfigMap(t, c.Login, "waits")
}

func TestAPolicyRequiresAnOperatorsTemplate(t *testing.T) {
	parallel(t, 30*time.Second)
	host := stack.StartStandalone(t, shared)
	operator, w := host.Operator(t), host.Workspace(t)
	operator.Kubectl("apply", "-f", "../config/samples/clustertemplate.yaml").Run(t)
	operator.Apply(t, templateYAML("bare", "{}"))
	w.Apply(t, templateYAML("team", "{description: a shadow}"), templateYAML("own", "{description: ours}"))

	w.Plugin("catalog").Retry(t, "bare", "A namespace with a quota", "How many pods", "<required>", "ours")
	assert.NotContains(t, w.Plugin("catalog").Run(t), "a shadow")

	operator.Apply(t, policyYAML("team", w.Path, "templates: [team]"))
	w.Plugin("catalog").Retry(t, "A Policy requires a template")
	assert.NotRegexp(t, "bare|ours", w.Plugin("catalog").Run(t))
	w.Plugin("create", "dev").Fails(t, "only clusters of the templates team", "--template")
	w.Plugin("create", "dev", "--template=own").Fails(t, "only clusters of the templates team")

	quota := w.Plugin("run", "--template=team", "--param=team=shop", "--secrets=false", "--mount=false", "--",
		"kubectl", "get", "resourcequota", "team", "-n", "shop", "-o", "jsonpath={.spec.hard.pods}").Run(t)
	assert.Equal(t, "20", quota)
}
