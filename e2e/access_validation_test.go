//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/e2e/internal/stack"
)

// invalidClusterSpecs holds specs that kcp must refuse, with the field and a part of the reason that it must give.
var invalidClusterSpecs = []struct{ spec, field, reason string }{
	{"{networking: {podCIDR: banana}}", "spec.networking.podCIDR", "IPv4 range"},
	{"{networking: {podCIDR: 10.42.0.0/33}}", "spec.networking.podCIDR", "IPv4 range"},
	{"{networking: {podCIDR: 10.42.0.1/16}}", "spec.networking.podCIDR", "host bits"},
	{"{networking: {podCIDR: '10.42.0.0/16,10.50.0.0/16'}}", "spec.networking.podCIDR", "IPv4 range"},
	{"{networking: {podCIDR: 'fd00::/24'}}", "spec.networking.podCIDR", "IPv4 range"},
	{"{networking: {podCIDR: 10.42.0.0/25}}", "spec.networking.podCIDR", "/8 to /24"},
	{"{networking: {serviceCIDR: 172.0.0.0/8}}", "spec.networking.serviceCIDR", "/12 to /28"},
	{"{networking: {serviceCIDR: 127.0.0.0/16}}", "spec.networking.serviceCIDR", "unicast"},
	{"{networking: {serviceCIDR: 10.42.128.0/20}}", "spec.networking.serviceCIDR", "must not overlap"},
	{"{networking: {podCIDR: 10.0.0.0/8}}", "podCIDR and serviceCIDR", "must not overlap"},
	{"{networking: {dnsDomain: 'x --disable-apiserver'}}", "spec.networking.dnsDomain", "DNS name"},
	{"{kubeconfigSecretRef: {name: ../x}}", "spec.kubeconfigSecretRef.name", "should match"},
	{"{adminAccess: [10.0.0.1]}", "spec.adminAccess[0]", "address range"},
	{"{adminAccess: []}", "spec.adminAccess", "at least 1"},
	{"{tlsSANs: ['*.example.com']}", "spec.tlsSANs[0]", "no wildcard"},
	{"{ttl: 1d}", "spec.ttl", "such as 30m"},
	{"{ttl: 0s}", "spec.ttl", "from 10s"},
	{"{apiServer: {featureGates: {'A=true,B': true}}}", "spec.apiServer.featureGates", "letters and digits"},
	{"{apiServer: {runtimeConfig: {coordination.k8s.io/v1: false}}}", "spec.apiServer.runtimeConfig",
		"cannot run without"},
	{"{apiServer: {apiAudiences: ['a,b']}}", "spec.apiServer.apiAudiences[0]", "should match"},
	{"{apiServer: {oidc: {issuerURL: 'http://x', clientID: c}}}", "spec.apiServer.oidc.issuerURL", "https"},
	{"{apiServer: {enableAdmissionPlugins: [A], disableAdmissionPlugins: [A]}}", "disableAdmissionPlugins", "both"},
	{"{apiServer: {audit: {level: All}}}", "spec.apiServer.audit.level", "Metadata"},
	{"{apiServer: {audit: {maxSizeMB: 2147483648}}}", "spec.apiServer.audit.maxSizeMB", "less than or equal to"},
	{"{apiServer: {oidc: {issuerURL: 'https://x', clientID: c, requiredClaims: {" + strings.Repeat("k", 257) +
		": v}}}}",
		"spec.apiServer.oidc.requiredClaims", "at most 256"},
	{"{networking: {cni: Calico}}", "spec.networking.cni", "Flannel"},
	{"{nodeAccess: [10.0.0.1]}", "spec.nodeAccess[0]", "address range"},
	{"{kubeProxy: {mode: 'x --y'}}", "spec.kubeProxy.mode", "NFTables"},
	{"{addons: {dns: {image: 'a b'}}}", "spec.addons.dns.image", "should match"},
	{"{controllerManager: {nodeMonitorGracePeriod: 1s}}", "spec.controllerManager.nodeMonitorGracePeriod", "from 20s"},
	{"{power: Sleep}", "spec.power", "Auto"},
	{"{idleTimeout: 0s}", "spec.idleTimeout", "from 1s"},
	{"{updatePolicy: Never}", "spec.updatePolicy", "External"},
	{"{secrets: {access: Write}}", "spec.secrets.access", "ReadWrite"},
	{"{secrets: {paths: []}}", "spec.secrets.paths", "at least 1"},
	{"{secrets: {paths: [a/../b]}}", "spec.secrets.paths[0]", "such as app"},
	{"{snapshots: {schedule: nightly}}", "spec.snapshots.schedule", "five cron fields"},
	{"{snapshots: {schedule: '@daily', keep: 0}}", "spec.snapshots.keep", "greater than or equal to 1"},
	{"{from: {snapshot: 'root:other/golden'}}", "spec.from.snapshot", "should match"},
	{"{restore: {requestedAt: now}}", "spec.restore.snapshot", "Required"},
	{"{secrets: {paths: [a/+/b]}}", "spec.secrets.paths[0]", "such as app"},
	{`{secrets: {paths: ['a" {}']}}`, "spec.secrets.paths[0]", "such as app"},
}

// TestBadInputIsRefusedAtApply checks the schemas as kcp enforces them.
func TestBadInputIsRefusedAtApply(t *testing.T) {
	parallel(t, 5*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")

	t.Run("Cluster", func(t *testing.T) {
		for _, c := range invalidClusterSpecs {
			assertRefused(t, w.TryApply(t, stack.ClusterYAML("c", c.spec)), c.field, c.reason)
		}
		assertRefused(t, w.TryApply(t, stack.ClusterYAML("dotted.name", "{}")), "metadata.name", "DNS label")
		assertRefused(t, w.TryApply(t, stack.ClusterYAML(strings.Repeat("a", 64), "{}")), "metadata.name", "at most 63")
		w.Plugin("create", "dotted.name").Fails(t, "metadata.name")
		w.Plugin("create", "c", "--secrets-paths=").Fails(t, "spec.secrets.paths[0]")
	})
	t.Run("a Cluster's networking is immutable", func(t *testing.T) {
		longest := strings.Repeat("a", 63)
		w.Apply(t, stack.ClusterYAML(longest, "{power: 'Off', networking: {podCIDR: 10.50.0.0/16}}"))
		for field, patch := range map[string]string{
			"podCIDR":     `{"networking":null}`,
			"serviceCIDR": `{"networking":{"serviceCIDR":"10.60.0.0/16"}}`,
			"cni":         `{"networking":{"cni":"None"}}`,
			"dnsDomain":   `{"networking":{"dnsDomain":"other.test"}}`,
		} {
			assertRefused(t, w.TryPatch(t, longest, patch), "spec.networking."+field, "immutable")
		}
	})
	t.Run("NodePool", func(t *testing.T) { testInvalidNodePools(t, w) })
	t.Run("Credential", func(t *testing.T) { testInvalidCredentials(t, w) })
	t.Run("Vault", func(t *testing.T) {
		err := w.TryApply(t, "{apiVersion: slipway.dev/v1alpha1, kind: Vault, metadata: {name: other}}")
		assertRefused(t, err, "must be default")
	})
	t.Run("the samples are valid", func(t *testing.T) {
		for _, sample := range []string{"cluster.yaml", "credential.yaml", "nodepool.yaml"} {
			w.Kubectl("apply", "--dry-run=server", "-f", "../config/samples/"+sample).Run(t)
		}
	})
}

func testInvalidNodePools(t *testing.T, w stack.Workspace) {
	for _, c := range []struct{ spec, field string }{
		{"min: 4", "spec.min"},
		{"labels: {'a b': c}", "spec.labels"},
		{"labels: {a: 'b,c=d'}", "spec.labels"},
		{"labels: {a..b/c: d}", "spec.labels"},
		{"scaleDownAfter: 1d", "spec.scaleDownAfter"},
		{"taints: [{key: a-.b/c, effect: NoSchedule}]", "spec.taints[0].key"},
		{"taints: [{key: 'a:NoSchedule,b', effect: NoSchedule}]", "spec.taints[0].key"},
		{"kubelet: {maxPods: 0}", "spec.kubelet.maxPods"},
	} {
		assertRefused(t, w.TryApply(t, stack.PoolYAML("p", "c", "small", c.spec)), c.field)
	}
}

func testInvalidCredentials(t *testing.T, w stack.Workspace) {
	const request = `certificateRequest: "-----BEGIN CERTIFICATE REQUEST-----\nAAAA\n-----END CERTIFICATE REQUEST-----"`
	for _, c := range []struct{ spec, want string }{
		{"role: root", "spec.role"},
		{"role: view, ttl: 1d", "spec.ttl"},
		{"role: view, certificateRequest: LS0tLS1CRUdJ", "not base64"},
		{"role: view, secretRef: {name: s}, " + request, "exclude each other"},
	} {
		assertRefused(t, w.TryApply(t, credentialYAML("bad", "dev", c.spec)), c.want)
	}
	w.Apply(t, credentialYAML("fixed", "dev", "role: view"))
	assertRefused(t, w.TryApply(t, credentialYAML("fixed", "dev", "role: admin")), "immutable")
}
