//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestBadInputIsRefusedAtApply(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	for _, c := range []struct{ name, spec, field, why string }{
		{"dotted.name", "{}", "metadata.name", "DNS label"},
		{strings.Repeat("a", 64), "{}", "metadata.name", "at most 63"},
		{"c", "{networking: {podCIDR: banana}}", "spec.networking.podCIDR", "IPv4 range"},
		{"c", "{networking: {podCIDR: 10.42.0.0/33}}", "spec.networking.podCIDR", "IPv4 range"},
		{"c", "{networking: {podCIDR: 10.42.0.1/16}}", "spec.networking.podCIDR", "host bits"},
		{"c", "{networking: {podCIDR: '10.42.0.0/16,10.50.0.0/16'}}", "spec.networking.podCIDR", "IPv4 range"},
		{"c", "{networking: {podCIDR: 'fd00::/24'}}", "spec.networking.podCIDR", "IPv4 range"},
		{"c", "{networking: {podCIDR: 10.42.0.0/25}}", "spec.networking.podCIDR", "/8 to /24"},
		{"c", "{networking: {serviceCIDR: 172.0.0.0/8}}", "spec.networking.serviceCIDR", "/12 to /28"},
		{"c", "{networking: {serviceCIDR: 127.0.0.0/16}}", "spec.networking.serviceCIDR", "unicast"},
		{"c", "{networking: {serviceCIDR: 10.42.128.0/20}}", "spec.networking.serviceCIDR", "must not overlap"},
		{"c", "{networking: {podCIDR: 10.0.0.0/8}}", "podCIDR and serviceCIDR", "must not overlap"},
		{"c", "{networking: {dnsDomain: 'x --disable-apiserver'}}", "spec.networking.dnsDomain", "DNS name"},
		{"c", "{kubeconfigSecretRef: {name: ../x}}", "spec.kubeconfigSecretRef.name", "should match"},
		{"c", "{adminAccess: [10.0.0.1]}", "spec.adminAccess[0]", "address range"},
		{"c", "{adminAccess: []}", "spec.adminAccess", "at least 1"},
		{"c", "{tlsSANs: ['*.example.com']}", "spec.tlsSANs[0]", "no wildcard"},
		{"c", "{ttl: 1d}", "spec.ttl", "such as 30m"},
		{"c", "{ttl: 0s}", "spec.ttl", "from 10s"},
		{"c", "{apiServer: {featureGates: {'A=true,B': true}}}", "spec.apiServer.featureGates", "letters and digits"},
		{"c", "{apiServer: {runtimeConfig: {coordination.k8s.io/v1: false}}}", "spec.apiServer.runtimeConfig", "cannot run without"},
		{"c", "{apiServer: {apiAudiences: ['a,b']}}", "spec.apiServer.apiAudiences[0]", "should match"},
		{"c", "{apiServer: {oidc: {issuerURL: 'http://x', clientID: c}}}", "spec.apiServer.oidc.issuerURL", "https"},
		{"c", "{apiServer: {enableAdmissionPlugins: [A], disableAdmissionPlugins: [A]}}", "disableAdmissionPlugins", "both"},
		{"c", "{apiServer: {audit: {level: All}}}", "spec.apiServer.audit.level", "Metadata"},
		{"c", "{apiServer: {audit: {maxSizeMB: 2147483648}}}", "spec.apiServer.audit.maxSizeMB", "less than or equal to"},
		{"c", "{apiServer: {oidc: {issuerURL: 'https://x', clientID: c, requiredClaims: {" + strings.Repeat("k", 257) + ": v}}}}",
			"spec.apiServer.oidc.requiredClaims", "at most 256"},
		{"c", "{networking: {cni: Calico}}", "spec.networking.cni", "Flannel"},
		{"c", "{nodeAccess: [10.0.0.1]}", "spec.nodeAccess[0]", "address range"},
		{"c", "{kubeProxy: {mode: 'x --y'}}", "spec.kubeProxy.mode", "NFTables"},
		{"c", "{addons: {dns: {image: 'a b'}}}", "spec.addons.dns.image", "should match"},
		{"c", "{controllerManager: {nodeMonitorGracePeriod: 1s}}", "spec.controllerManager.nodeMonitorGracePeriod", "from 20s"},
		{"c", "{power: Sleep}", "spec.power", "Auto"},
		{"c", "{idleTimeout: 0s}", "spec.idleTimeout", "from 1s"},
		{"c", "{updatePolicy: Never}", "spec.updatePolicy", "External"},
		{"c", "{secrets: {access: Write}}", "spec.secrets.access", "ReadWrite"},
		{"c", "{secrets: {paths: []}}", "spec.secrets.paths", "at least 1"},
		{"c", "{secrets: {paths: [a/../b]}}", "spec.secrets.paths[0]", "such as app"},
		{"c", "{snapshots: {schedule: nightly}}", "spec.snapshots.schedule", "five cron fields"},
		{"c", "{snapshots: {schedule: '@daily', keep: 0}}", "spec.snapshots.keep", "greater than or equal to 1"},
		{"c", "{from: {snapshot: 'root:other/golden'}}", "spec.from.snapshot", "should match"},
		{"c", "{restore: {requestedAt: now}}", "spec.restore.snapshot", "Required"},
		{"c", "{secrets: {paths: [a/+/b]}}", "spec.secrets.paths[0]", "such as app"},
		{"c", `{secrets: {paths: ['a" {}']}}`, "spec.secrets.paths[0]", "such as app"},
	} {
		t.Run(c.name+" "+c.spec, func(t *testing.T) {
			w.Kubectl("apply", "-f", "-").With(stack.Manifest(c.name, c.spec)).Fails(t, c.field, c.why)
		})
	}
	for spec, field := range map[string]string{
		"min: 4": "spec.min", "labels: {'a b': c}": "spec.labels", "labels: {a: 'b,c=d'}": "spec.labels", "scaleDownAfter: 1d": "spec.scaleDownAfter",
		"labels: {a..b/c: d}": "spec.labels", "taints: [{key: a-.b/c, effect: NoSchedule}]": "spec.taints[0].key",
		"taints: [{key: 'a:NoSchedule,b', effect: NoSchedule}]": "spec.taints[0].key", "kubelet: {maxPods: 0}": "spec.kubelet.maxPods",
	} {
		w.Kubectl("apply", "-f", "-").With(stack.Pool("p", "c", "small", spec)).Fails(t, field)
	}
	w.Kubectl("slipway", "create", "dotted.name").Fails(t, "metadata.name")
	w.Kubectl("slipway", "create", "c", "--secrets-paths=").Fails(t, "spec.secrets.paths[0]")
	w.Kubectl("apply", "-f", "-").With("{apiVersion: slipway.dev/v1alpha1, kind: Vault, metadata: {name: other}}").Fails(t, "must be default")

	// The version keeps it from booting.
	longest := strings.Repeat("a", 63)
	w.Apply(t, stack.Manifest(longest, "{version: none, networking: {podCIDR: 10.50.0.0/16}}"))
	for field, patch := range map[string]string{
		"podCIDR":     `{"networking":null}`,
		"serviceCIDR": `{"networking":{"serviceCIDR":"10.60.0.0/16"}}`,
		"cni":         `{"networking":{"cni":"None"}}`,
		"dnsDomain":   `{"networking":{"dnsDomain":"other.test"}}`,
	} {
		w.Kubectl("patch", "cluster", longest, "--type=merge", "-p", `{"spec":`+patch+`}`).Fails(t, "spec.networking."+field, "immutable")
	}
	for _, sample := range []string{"cluster.yaml", "credential.yaml", "nodepool.yaml"} {
		w.Kubectl("apply", "--dry-run=server", "-f", "../config/samples/"+sample).Run(t)
	}
}

func TestVersionsComeFromTheCatalogue(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	w.Kubectl("slipway", "create", "dev", "--version=v1.2.3").Fails(t, `"v1.2.3" is not in the catalogue`, stable, newer)
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonUnknownVersion), stable, newer)
	w.Kubectl("slipway", "create", "dev").Fails(t, "already exists", "give another name")
	w.Patch(t, "dev", `{"version":null,"channel":"lts"}`)
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonUnknownChannel), "stable")
	stack.Contains(t, w.Kubectl("get", "events", "--field-selector=type=Warning").Run(t), v1alpha1.ReasonUnknownVersion)

	// The operator adds the channel, with the provider running.
	catalog, err := os.OpenFile(catalogFile(), os.O_APPEND|os.O_WRONLY, 0)
	stack.Must(t, err)
	fmt.Fprintf(catalog, "  - {name: lts, version: %s}\n", stable)
	stack.Must(t, catalog.Close())
	w.Await(t, "condition=Ready", "cluster", "dev")
	c := w.Open(t, "dev")
	c.Kubectl("create", "secret", "generic", "kept").Run(t)
	slot := shared.PID(t, "slot", c.ID())

	w.Patch(t, "dev", `{"version":"v1.2.3"}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonUnknownVersion)
	if shared.PID(t, "slot", c.ID()) != slot || w.Get(t, "dev").Status.Phase != v1alpha1.ClusterReady {
		t.Error("an unknown version disturbed a running cluster")
	}

	w.Patch(t, "dev", `{"version":"`+newer+`"}`)
	w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)
	stack.Contains(t, c.Kubectl("get", "--raw", "/version").Run(t), newer)
	stack.Contains(t, w.Get(t, "dev").Status.Version, newer)
	c.Kubectl("get", "secret", "kept").Run(t)

	// The host runs its own copy, so what happens to the operator's file changes nothing.
	binary := filepath.Join(filepath.Dir(catalogFile()), "k3s-newer")
	stack.Must(t, os.Rename(binary, binary+".aside"))
	restarted(t, shared, "slot", c.ID())
	stack.Contains(t, c.Kubectl("get", "--raw", "/version").Run(t), newer)
	stack.Must(t, os.Rename(binary+".aside", binary))

	w.Patch(t, "dev", `{"version":"`+stable+`"}`)
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonVersionRefused), "older version")
}

func oneLine(t *testing.T, complaint string) {
	t.Helper()
	if strings.Count(complaint, "\n") != 1 {
		t.Errorf("want one line, got:\n%s", complaint)
	}
}

func TestAHostsFaultIsOneLineWithTheFix(t *testing.T) {
	t.Parallel()
	taken, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	stack.Must(t, err)
	defer taken.Close()
	_, port, _ := net.SplitHostPort(taken.Addr().String())
	dir := t.TempDir()
	for _, flag := range []string{"--port", "--kcp-port"} {
		oneLine(t, stack.Slipway("up", "--detach", "--state-dir", dir, flag, port).Fails(t, "port "+port, "in use", "another "+flag))
	}
	oneLine(t, stack.Slipway("front", "--state-dir", dir, "--listen", taken.Addr().String()).Fails(t, "in use", "another --listen"))
	oneLine(t, stack.Slipway("front", "--state-dir", shared.Dir).Fails(t, "already runs", "another --state-dir", "--replace"))
	oneLine(t, stack.Slipway("up", "--state-dir", dir, "--k3s", filepath.Join(dir, "none")).Fails(t, "--k3s", "no such file"))
	oneLine(t, stack.Slipway("up", "--state-dir", dir, "--k3s", "/bin/true").Fails(t, "is not k3s"))
	oneLine(t, stack.Slipway("up", "--state-dir", dir, "--vault", filepath.Join(dir, "none")).Fails(t, "--vault", "no such file"))
	oneLine(t, stack.Slipway("up", "--state-dir", dir, "--vault-key-file", stack.File(t, "key", "key")).Fails(t, "storage", "is empty", "put the storage back"))
	for flags, want := range map[string]string{
		"--vault-address=vault:8200":                 "is not a URL",
		"--vault-address=http://vault.invalid":       "in the clear",
		"--vault-address=https://vault.invalid":      "--vault-token-file is missing",
		"--k3s-gc-percent=5":                         "from 10 to 800",
		"--vault-token-file=token":                   "give its --vault-address",
		"--external-secrets-crds=/dev/null":          "is not the CRD bundle",
		"--external-secrets=/nonexistent/controller": "does not name a program",
	} {
		oneLine(t, stack.Slipway("provider", "--state-dir", dir, "--kubeconfig", filepath.Join(shared.Dir, "provider.kubeconfig"), flags).Fails(t, want))
	}

	for _, args := range [][]string{{"up", "--detach"}, {"doctor"}} {
		// The limit is that of a namespace made for this command, not the host's.
		script := `echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"`
		cmd := stack.Command{Path: "sh", Args: append([]string{"-c", script, "sh", stack.Bin("slipway"), "--state-dir", dir}, args...)}.Cmd(t.Context())
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		result := stack.Collect(cmd)
		if result.Code != 1 {
			t.Errorf("%s: exit code %d", args[0], result.Code)
		}
		oneLine(t, result.Stderr)
		stack.Contains(t, result.Stdout+result.Stderr, "user namespace", "sysctl -w user.max_user_namespaces")
	}
	if left := stack.Mentioning(t, dir); len(left) > 0 {
		t.Errorf("the processes %v are left", left)
	}
}
