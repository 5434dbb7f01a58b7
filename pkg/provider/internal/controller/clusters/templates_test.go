package clusters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// template creates or replaces a ClusterTemplate, in the tenant's workspace or in the operator's.
func (e *env) template(in dynamic.Interface, name, spec string) {
	e.Helper()
	client, template := kube.ClusterTemplates.On(in), &v1alpha1.ClusterTemplate{ObjectMeta: named(name)}
	require.NoError(e, yaml.UnmarshalStrict([]byte(spec), &template.Spec))
	if kcptest.Get(e, client, name) == nil {
		create(e, client, template)
		return
	}
	kcptest.Edit(e, client, name, func(stored *v1alpha1.ClusterTemplate) { stored.Spec = template.Spec })
	e.settle()
}

func fromTemplate(name string) v1alpha1.ClusterSpec {
	return v1alpha1.ClusterSpec{Template: &v1alpha1.TemplateReference{Name: name}}
}

// withChart returns a template's spec that installs a version of a chart, and limits the cluster's secrets.
func withChart(version string) string {
	return `{cluster: {secrets: {paths: [app]}},
  content: [{name: app, chart: {repository: "https://charts.invalid", name: app, version: "` + version + `"}}]}`
}

// chartVersion and expectTemplate are about the Cluster dev.
func (h *testHost) chartVersion() string { return h.record("dev").Template.Releases[0].Chart.Version }

func (e *env) expectTemplate(reason string, parts ...string) {
	e.Helper()
	e.expect("dev", v1alpha1.ConditionTemplateReady, reason, parts...)
}

func TestATemplateCanSetEveryFieldThatHasADefault(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.template(e.workspace, "all", `{cluster: {channel: next, updatePolicy: External, power: "On", idleTimeout: 1h,
  issueKubeconfig: false, mount: false, ttl: 2h,
  networking: {podCIDR: 10.1.0.0/16, serviceCIDR: 10.2.0.0/16, dnsDomain: all.local, cni: None}}}`)
		e.create("dev", fromTemplate("all"))

		e.expectTemplate(v1alpha1.ReasonApplied)
		record := h.record("dev")
		require.Equal(e, nextMinor, record.Release.Version)
		require.Equal(e, "10.1.0.0/16", record.Network.PodCIDR)
		require.Equal(e, v1alpha1.PowerOn, record.Power)
		require.Equal(e, 2*time.Hour, e.get("dev").Spec.TTL.Duration)
		require.Empty(e, record.Helm, "a template with no content needs no Helm")
		settled := e.get("dev")
		h.host.KCP.EnqueueAll()
		e.settle()
		require.Equal(e, settled, e.get("dev"))
	})
}

func TestATemplateFixesItsSettingsButNotPowerOrTTL(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.template(e.workspace, "app", `{cluster: {secrets: {paths: [app]}, power: "On", ttl: 1h}}`)
		spec := fromTemplate("app")
		spec.TTL = duration(3 * time.Hour)
		e.create("dev", spec)
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Secrets.Paths, c.Spec.Power = nil, v1alpha1.PowerOff })

		got := e.get("dev").Spec
		require.Equal(e, []string{"app"}, got.Secrets.Paths)
		require.Equal(e, v1alpha1.PowerOff, got.Power)
		require.Equal(e, 3*time.Hour, got.TTL.Duration)
		require.Contains(e, e.event("SettingsRestored").Message, "spec.secrets.paths")

		e.Log("the setting holds even if kcp refuses to restore it")
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Verb == "patch" && r.Resource == "clusters" {
				return apierrors.NewInvalid(v1alpha1.SchemeGroupVersion.WithKind("Cluster").GroupKind(), "dev", nil)
			}
			return nil
		})
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Secrets.Paths = nil })
		e.expectTemplate(v1alpha1.ReasonInvalidTemplate, "kcp refuses")
		require.Equal(e, []string{"app"}, h.record("dev").Secrets.Paths)
		e.kcp.Intercept(nil)

		e.Log("a Cluster without spec.template is free")
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Template = nil })
		require.Empty(e, h.record("dev").Secrets.Paths)
		require.Nil(e, meta.FindStatusCondition(e.get("dev").Status.Conditions, v1alpha1.ConditionTemplateReady))
	})
}

func TestNothingIsCreatedUntilTheTemplateFits(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		spec := fromTemplate("app")
		spec.Secrets.Paths = []string{"mine"}
		e.create("dev", spec)
		e.expectReady("dev", v1alpha1.ReasonTemplateNotFound)
		e.template(e.workspace, "app", `{parameters: [{name: team}]}`)
		e.expectReady("dev", v1alpha1.ReasonInvalidParameter, "template app: the parameter team is required")
		e.template(e.workspace, "app", withChart("1"))
		e.expectReady("dev", v1alpha1.ReasonInvalidTemplate, "spec.secrets.paths")
		e.expectTemplate(v1alpha1.ReasonInvalidTemplate)
		require.Empty(e, h.ids())

		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Secrets.Paths = nil })
		e.expectTemplate(v1alpha1.ReasonApplied)
	})
}

func TestWhenAClusterFollowsItsTemplate(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{spares: 1})
		spare := h.ids()[0]
		h.keepers.set(func() { h.keepers.installError = "no such chart" })
		e.template(e.workspace, "app", withChart("1"))
		e.create("dev", fromTemplate("app"))
		require.Equal(e, spare, e.id("dev"))
		e.expectTemplate(v1alpha1.ReasonInstallFailed, "no such chart")
		e.expectReady("dev", v1alpha1.ReasonServing)

		e.template(e.workspace, "app", withChart("2"))
		require.Equal(e, "2", h.chartVersion(), "while the install fails")
		h.keepers.set(func() { h.keepers.installError = "" })
		e.settle()
		e.template(e.workspace, "app", withChart("3"))
		h.sleep("dev")
		h.restart()
		require.Equal(e, "2", h.chartVersion(), "once the content is in")
		e.expectTemplate(v1alpha1.ReasonApplied)

		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Template.UpdatedAt = "now" })
		require.Equal(e, "3", h.chartVersion(), "on request")
		e.expectTemplate(v1alpha1.ReasonAtNextWake)

		remove(e, kube.ClusterTemplates.On(e.workspace), "app")
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Template.UpdatedAt = "later" })
		e.expectTemplate(v1alpha1.ReasonTemplateNotFound, "keeps its current settings")
		require.Equal(e, "3", h.chartVersion())
	})
}

func TestAnotherTemplateDoesNotGetTheLastOnesWriteAccess(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{})
		e.template(e.workspace, "writer", "{cluster: {secrets: {access: ReadWrite, paths: [ci]}}}")
		e.template(e.workspace, "reader", "{cluster: {secrets: {paths: [prod]}}}")
		e.template(e.workspace, "plain", "{}")
		e.create("dev", fromTemplate("writer"))
		switchTo := func(request *v1alpha1.TemplateReference) v1alpha1.Secrets {
			e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Template = request })
			return e.get("dev").Spec.Secrets
		}
		require.Equal(e, v1alpha1.Secrets{Paths: []string{"ci"}}, switchTo(fromTemplate("plain").Template))
		require.Equal(e, v1alpha1.SecretsReadWrite, switchTo(fromTemplate("writer").Template).Access)
		require.Equal(e, v1alpha1.SecretsReadWrite, switchTo(nil).Access)
		require.Equal(e, v1alpha1.Secrets{Paths: []string{"prod"}}, switchTo(fromTemplate("reader").Template))
	})
}

func TestARequiredTemplateCannotBeDodged(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("earlier", v1alpha1.ClusterSpec{})
		e.snapshot("earlier", "plain")
		e.policy("team", v1alpha1.PolicySpec{Templates: []string{"app"}})
		e.template(e.workspace, "app", withChart("shadow"))
		e.template(e.workspace, "own", "{}")
		e.expectReady("earlier", v1alpha1.ReasonServing)

		for name, spec := range map[string]v1alpha1.ClusterSpec{
			"none": {}, "own": fromTemplate("own"), "clone": {From: v1alpha1.Source{Snapshot: "plain"}},
		} {
			e.create(name, spec)
			e.expectReady(name, v1alpha1.ReasonTemplateRequired, "the Policy team", "templates app")
		}
		e.create("dev", fromTemplate("app"))
		e.expectReady("dev", v1alpha1.ReasonTemplateNotFound, "the operator's template")
		e.template(e.kcp.Export(), "app", withChart("1"))
		h.host.KCP.TemplateChanged("", "app") // as the controller of Catalogs does
		e.settle()
		require.Equal(e, "1", h.chartVersion())

		for _, request := range []*v1alpha1.TemplateReference{nil, {Name: "own"}} {
			e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Template, c.Spec.Secrets.Paths = request, nil })
			e.expectTemplate(v1alpha1.ReasonTemplateRequired)
			require.Equal(e, []string{"app"}, h.record("dev").Secrets.Paths)
		}

		e.Log("an edit that the provider has not seen does not come back with an undelete")
		h.stop()
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Template, c.Spec.Secrets.Paths = nil, nil })
		remove(e, e.clusters, "dev")
		h.start()
		e.undelete("dev")
		require.Equal(e, "1", h.chartVersion())
		require.Equal(e, []string{"app"}, h.record("dev").Secrets.Paths)
	})
}

func TestACloneHasItsSourcesAccessButOnlyItsOwnTemplate(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.template(e.workspace, "app", withChart("1"))
		e.create("dev", fromTemplate("app"))
		e.snapshot("dev", "copy")

		e.create("plain", v1alpha1.ClusterSpec{From: v1alpha1.Source{Snapshot: "copy"}})
		require.Nil(e, h.record("plain").Template)
		require.Equal(e, []string{"app"}, h.record("plain").Secrets.Paths)
		spec := fromTemplate("app")
		spec.From.Snapshot = "copy"
		e.create("templated", spec)
		require.Equal(e, h.record("dev").Template, h.record("templated").Template)
	})
}

func TestATemplatePicksTheHost(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{name: "a"})
		e.startHost(options{name: "b"})
		for _, host := range []string{"a", "b"} {
			e.template(e.workspace, host, "{cluster: {hostSelector: {name: "+host+"}}}")
			for _, name := range []string{host + "1", host + "2"} {
				e.create(name, fromTemplate(host))
				require.Equal(e, host, e.get(name).Status.Host)
			}
		}
	})
}
