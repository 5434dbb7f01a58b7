package k3s

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
)

// Inputs holds the fields of a cluster's record that k3s's flags, environment and config files are computed from. The
// comment on each group of fields says when a change takes effect.
type Inputs struct {
	// Settings are hashed by Settings.Revision, so a change causes a roll.
	state.Settings

	// ID and Network are fixed for the cluster's life.
	ID      state.ID
	Network state.Network

	// These come from the host, and a change applies from k3s's next start. A Cluster's spec does not belong here.
	// The keeper rolls by itself when NodeEndpoint changes from one valid value to another, or a certificate is due.
	NodeEndpoint        netip.AddrPort
	FrontURL            string
	GCPercent           int
	MemoryMB            int
	CertificateLifetime time.Duration
}

// InputsOf returns a cluster's Inputs.
func InputsOf(cluster *state.Cluster) Inputs {
	return Inputs{
		Settings:            cluster.Settings(),
		ID:                  cluster.ID,
		Network:             cluster.Network,
		NodeEndpoint:        cluster.Nodes.Endpoint,
		FrontURL:            cluster.FrontURL,
		GCPercent:           cluster.Capacity.GCPercent,
		MemoryMB:            cluster.Capacity.MemoryMB,
		CertificateLifetime: cluster.CertificateLifetime,
	}
}

// Equal reports whether two Inputs start the same k3s.
func (in Inputs) Equal(other Inputs) bool {
	sameSettings := in.Revision() == other.Revision() && in.Release.Binary == other.Release.Binary
	in.Settings, other.Settings = state.Settings{}, state.Settings{}
	return sameSettings && reflect.DeepEqual(in, other)
}

// The prefixes by which k3s passes a flag on to a Kubernetes component.
const (
	apiServerArg         = "--kube-apiserver-arg="
	controllerManagerArg = "--kube-controller-manager-arg="
	cloudControllerArg   = "--kube-cloud-controller-manager-arg="
	schedulerArg         = "--kube-scheduler-arg="
)

// placeholderIP is the address in the kubernetes Endpoints of a cluster that has no node route. Kubernetes refuses a
// loopback address there, and nothing dials it, so it is from the documentation range of RFC 5737.
const placeholderIP = "192.0.2.1"

// ServerArgs returns the arguments of "k3s server". It is a pure function.
//
// To add a field of a Cluster's spec that reaches k3s:
//
//  1. Add it in apis/v1alpha1, with omitempty, and run "make generate". The revision is a hash of JSON, so an unset
//     field that is not omitted, or one with a default, would roll every cluster at an upgrade. A field of
//     spec.apiServer also needs a line in APIServer.inherit, which builds a clone's settings.
//  2. Make sure that it reaches state.Settings. The provider copies spec.apiServer (except its audit block),
//     spec.controllerManager and spec.scheduler as a whole. Any other field needs a place in state.Controllers, and
//     a line in pkg/provider/internal/controller/clusters/desired that copies it there.
//  3. Turn it into a flag in apiServerArgs or controllerArgs. Join the value to its flag with "=", so that it is never
//     read as a flag. The schema has to keep commas and equals signs out of the items of a list. Free text goes into
//     a file: see configFiles.
//  4. Add a row to serverArgsTests. TestChangedArgumentsCauseARoll covers the new field by itself.
func ServerArgs(in Inputs) []string {
	advertised := cmp.Or(in.NodeEndpoint, netip.AddrPortFrom(netip.MustParseAddr(placeholderIP), supervisorPort))
	return slices.Concat([]string{
		"server",
		"--disable-agent",
		"--rootless", // with no agent, this only moves /etc/rancher into the data folder
		"--data-dir=" + slotRoot + dataDir,
		"--write-kubeconfig=" + slotRoot + "k3s.yaml",
		"--token-file=" + slotRoot + tokenFile,

		"--datastore-endpoint=" + loopbackURL(kinePort),
		"--datastore-cafile=" + slotRoot + kineCAFile,
		"--datastore-certfile=" + slotRoot + kineCertFile,
		"--datastore-keyfile=" + slotRoot + kineKeyFile,
		apiServerArg + "encryption-provider-config=" + slotRoot + encryptionFile,

		"--bind-address=127.0.0.1",
		"--node-ip=" + placeholderIP,
		"--advertise-address=" + advertised.Addr().String(),
		fmt.Sprint("--advertise-port=", advertised.Port()),
		"--egress-selector-mode=cluster",
		"--cluster-cidr=" + in.Network.PodCIDR,
		"--service-cidr=" + in.Network.ServiceCIDR,
		"--cluster-domain=" + in.Network.DNSDomain,

		// These run outside the slot, or on nodes, for which RewriteAgentConfig turns them on again.
		"--flannel-backend=none",
		"--disable-cloud-controller",
		"--disable-helm-controller",
		"--disable-network-policy",

		controllerManagerArg + "flex-volume-plugin-dir=" + slotRoot + "flex",
		// At its default rate, the controller manager takes seconds to create its own service accounts.
		controllerManagerArg + "kube-api-qps=200",
		controllerManagerArg + "kube-api-burst=400",
	}, apiServerArgs(in), controllerArgs(in.Controllers))
}

// apiServerArgs returns the flags for spec.apiServer.
func apiServerArgs(in Inputs) (args []string) {
	spec := in.APIServer
	add := func(flag string, values ...string) {
		if len(values) > 0 {
			args = append(args, apiServerArg+flag+"="+strings.Join(values, ","))
		}
	}

	// The apiserver signs tokens as the first issuer.
	issuers := slices.Compact([]string{in.Issuer(in.ID, in.FrontURL), state.DefaultIssuer(in.ID)})
	for _, issuer := range issuers {
		add("service-account-issuer", issuer)
	}
	audiences := spec.APIAudiences
	if len(audiences) == 0 {
		audiences = slices.Concat(issuers, []string{"https://kubernetes.default.svc." + in.Network.DNSDomain})
	}
	add("api-audiences", audiences...)

	add("anonymous-auth", "false") // k3s leaves it on when there is an authentication config
	if spec.OIDC != nil {
		add("authentication-config", slotRoot+authenticationFile)
	}
	add("egress-selector-config-file", slotRoot+egressFile)
	if spec.Audit.Level != v1alpha1.AuditNone {
		add("audit-policy-file", slotRoot+auditPolicyFile)
		add("audit-log-path", "-")
	}

	add("runtime-config", keyValuePairs(spec.RuntimeConfig)...)
	add("disable-admission-plugins", spec.DisableAdmissionPlugins...)
	// This flag replaces k3s's default, which is NodeRestriction. So it is passed even when the list is empty.
	plugins := slices.Clone(spec.EnableAdmissionPlugins)
	if !slices.Contains(spec.DisableAdmissionPlugins, "NodeRestriction") {
		plugins = append(plugins, "NodeRestriction")
	}
	add("enable-admission-plugins", strings.Join(plugins, ","))

	if len(spec.FeatureGates) > 0 {
		gates := "feature-gates=" + strings.Join(keyValuePairs(spec.FeatureGates), ",")
		args = append(args, apiServerArg+gates, controllerManagerArg+gates, schedulerArg+gates)
	}
	return args
}

func keyValuePairs(switches map[string]bool) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(switches)) {
		pairs = append(pairs, fmt.Sprintf("%s=%t", name, switches[name]))
	}
	return pairs
}

// controllerArgs returns the flags for k3s's add-ons, spec.controllerManager and spec.scheduler.
func controllerArgs(c state.Controllers) (args []string) {
	// A release binary would install these add-ons, and undo a tenant's changes to them.
	disabled := "traefik,local-storage,metrics-server,runtimes"
	if c.ForNodes {
		// The keeper writes the kubernetes Endpoints, because the apiserver's reconciler would leave an earlier slot's
		// address in them. coredns stays enabled so that k3s keeps the nodes' names in its ConfigMap, and
		// coreDNSSkipFile keeps k3s from applying its manifest.
		args = append(args, apiServerArg+"endpoint-reconciler-type=none")
	} else {
		disabled += ",coredns"
	}
	if !c.ServiceLB {
		disabled += ",servicelb"
	}
	args = append(args, "--disable="+disabled)

	addDuration := func(flag string, d *metav1.Duration) {
		if d != nil {
			args = append(args, controllerManagerArg+flag+"="+d.Duration.String())
		}
	}
	addDuration("node-monitor-grace-period", c.Manager.NodeMonitorGracePeriod)
	addDuration("horizontal-pod-autoscaler-sync-period", c.Manager.AutoscalerSyncPeriod)
	addDuration("horizontal-pod-autoscaler-downscale-stabilization", c.Manager.AutoscalerDownscaleStabilization)
	if n := c.Manager.TerminatedPodGCThreshold; n > 0 {
		args = append(args, fmt.Sprint(controllerManagerArg+"terminated-pod-gc-threshold=", n))
	}
	if c.Scheduler.ScoringStrategy != "" {
		args = append(args, schedulerArg+"config="+slotRoot+schedulerFile)
	}
	return args
}

// serverEnv returns k3s's environment, which inherits nothing from the host's.
func serverEnv(in Inputs) []string {
	const day = 24 * time.Hour
	days := (cmp.Or(in.CertificateLifetime, pki.DefaultLifetime) + day - 1) / day
	env := []string{
		"HOME=" + sandbox.DataDir,
		fmt.Sprint("GOGC=", in.idleGCPercent()),
		// Only Slipway's own build reads this variable, which turns all of its patches on.
		"SLIPWAY_COLLECTOR_SOCKET=" + slotRoot + collectorSocket,
		"GODEBUG=memprofilerate=0", // nobody can read the heap profile, whose tables would grow to several MB
		fmt.Sprintf("CATTLE_NEW_SIGNED_CERT_EXPIRATION_DAYS=%d", days),
	}
	if in.MemoryMB > 0 {
		env = append(env, fmt.Sprintf("GOMEMLIMIT=%dMiB", in.heapLimit()>>20))
	}
	return env
}

func loopbackURL(port uint16) string { return fmt.Sprint("https://127.0.0.1:", port) }
