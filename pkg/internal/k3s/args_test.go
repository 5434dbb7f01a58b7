package k3s

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	apiserverv1beta1 "k8s.io/apiserver/pkg/apis/apiserver/v1beta1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

func defaultCluster() *state.Cluster {
	return &state.Cluster{
		ID:      "id",
		Release: state.Release{Version: "v1.35.1+k3s1"},
		Network: state.Network{PodCIDR: "10.42.0.0/16", ServiceCIDR: "10.43.0.0/16", DNSDomain: "cluster.local"},
	}
}

const (
	apiFlag     = "--kube-apiserver-arg="
	managerFlag = "--kube-controller-manager-arg="
	disableFlag = "--disable=traefik,local-storage,metrics-server,runtimes"
	issuer      = "https://id.slipway.internal"
	service     = "https://kubernetes.default.svc.cluster.local"
)

// Each of serverArgsTests is a part of the cluster's record, and the arguments that it adds or removes.
var serverArgsTests = []struct {
	record         string
	added, removed []string
}{{
	record: `restartedAt: now`,
}, {
	record: `apiServer: {serviceAccountIssuer: "https://a.test"}`,
	added: []string{
		apiFlag + "service-account-issuer=https://a.test",
		apiFlag + "api-audiences=https://a.test," + issuer + "," + service,
	},
	removed: []string{apiFlag + "api-audiences=" + issuer + "," + service},
}, {
	record: `apiServer: {serviceAccountIssuer: "` + issuer + `"}`,
}, {
	record:  `apiServer: {apiAudiences: [a, b]}`,
	added:   []string{apiFlag + "api-audiences=a,b"},
	removed: []string{apiFlag + "api-audiences=" + issuer + "," + service},
}, {
	record: `apiServer: {oidc: {issuerURL: "https://a.test", clientID: a}}`,
	added:  []string{apiFlag + "authentication-config=" + slotRoot + "authentication.json"},
}, {
	record:  `apiServer: {audit: {level: None}}`,
	removed: []string{apiFlag + "audit-policy-file=" + slotRoot + "audit-policy.json", apiFlag + "audit-log-path=-"},
}, {
	record: `apiServer: {runtimeConfig: {b/v1: false, a/v1: true}}`,
	added:  []string{apiFlag + "runtime-config=a/v1=true,b/v1=false"},
}, {
	record: `apiServer: {featureGates: {B: false, A: true}}`,
	added: []string{
		apiFlag + "feature-gates=A=true,B=false",
		managerFlag + "feature-gates=A=true,B=false",
		"--kube-scheduler-arg=feature-gates=A=true,B=false",
	},
}, {
	record:  `apiServer: {enableAdmissionPlugins: [A, B]}`,
	added:   []string{apiFlag + "enable-admission-plugins=A,B,NodeRestriction"},
	removed: []string{apiFlag + "enable-admission-plugins=NodeRestriction"},
}, {
	record:  `apiServer: {disableAdmissionPlugins: [A, NodeRestriction]}`,
	added:   []string{apiFlag + "disable-admission-plugins=A,NodeRestriction", apiFlag + "enable-admission-plugins="},
	removed: []string{apiFlag + "enable-admission-plugins=NodeRestriction"},
}, {
	record: `controllers: {manager: {nodeMonitorGracePeriod: 90s, terminatedPodGCThreshold: 5}}`,
	added:  []string{managerFlag + "node-monitor-grace-period=1m30s", managerFlag + "terminated-pod-gc-threshold=5"},
}, {
	record: `controllers: {manager: {autoscalerSyncPeriod: 5s, autoscalerDownscaleStabilization: 0s}}`,
	added: []string{
		managerFlag + "horizontal-pod-autoscaler-sync-period=5s",
		managerFlag + "horizontal-pod-autoscaler-downscale-stabilization=0s",
	},
}, {
	record: `controllers: {scheduler: {scoringStrategy: MostAllocated}}`,
	added:  []string{"--kube-scheduler-arg=config=" + slotRoot + "scheduler.yaml"},
}, {
	record:  `controllers: {forNodes: true, serviceLB: true}`,
	added:   []string{apiFlag + "endpoint-reconciler-type=none", disableFlag},
	removed: []string{disableFlag + ",coredns,servicelb"},
}, {
	record:  `nodes: {endpoint: "203.0.113.7:7000"}`,
	added:   []string{"--advertise-address=203.0.113.7", "--advertise-port=7000"},
	removed: []string{"--advertise-address=192.0.2.1", "--advertise-port=6443"},
}, {
	record:  `network: {podCIDR: 10.1.0.0/16, serviceCIDR: 10.2.0.0/16}`,
	added:   []string{"--cluster-cidr=10.1.0.0/16", "--service-cidr=10.2.0.0/16"},
	removed: []string{"--cluster-cidr=10.42.0.0/16", "--service-cidr=10.43.0.0/16"},
}}

func TestServerArgs(t *testing.T) {
	for _, test := range serverArgsTests {
		cluster := defaultCluster()
		before := sets.New(ServerArgs(InputsOf(cluster))...)
		require.NoError(t, yaml.UnmarshalStrict([]byte(test.record), cluster))
		after := sets.New(ServerArgs(InputsOf(cluster))...)
		require.ElementsMatch(t, test.added, sets.List(after.Difference(before)), test.record)
		require.ElementsMatch(t, test.removed, sets.List(before.Difference(after)), test.record)
	}
}

func TestTheTenantsIssuerComesFirstAndSoSigns(t *testing.T) {
	cluster := defaultCluster()
	cluster.APIServer.ServiceAccountIssuer = "https://a.test"
	require.Regexp(t, `service-account-issuer=https://a.test .*service-account-issuer=https://id\.`,
		strings.Join(ServerArgs(InputsOf(cluster)), " "))
}

func TestConfigFilesAreWhatTheApiserverReads(t *testing.T) {
	const text = "a\"\n, b: $(c)"
	settings := state.Settings{APIServer: v1alpha1.APIServer{
		OIDC:  &v1alpha1.OIDC{ClientID: text, GroupsClaim: "groups", RequiredClaims: map[string]string{"team": text}},
		Audit: v1alpha1.Audit{Level: "Request"},
	}}
	settings.Controllers.Scheduler.ScoringStrategy = "MostAllocated"
	keys, err := state.NewKeys(state.NewID())
	require.NoError(t, err)
	files, err := slotFiles(settings, keys, pki.Link{})
	require.NoError(t, err)
	read := func(name string, into any) {
		require.Contains(t, files, name)
		require.NoError(t, yaml.UnmarshalStrict([]byte(files[name]), into), name)
	}

	var authentication apiserverv1.AuthenticationConfiguration
	read(authenticationFile, &authentication)
	require.Equal(t, []string{text}, authentication.JWT[0].Issuer.Audiences)
	require.Equal(t, text, authentication.JWT[0].ClaimValidationRules[0].RequiredValue)
	require.Equal(t, "groups", authentication.JWT[0].ClaimMappings.Groups.Claim)

	var audit auditv1.Policy
	read(auditPolicyFile, &audit)
	require.Equal(t, auditv1.PolicyRule{Level: auditv1.LevelRequest}, audit.Rules[len(audit.Rules)-1])

	var encryption apiserverv1.EncryptionConfiguration
	read(encryptionFile, &encryption)
	require.Equal(t, apiserverv1.SchemeGroupVersion.WithKind("EncryptionConfiguration"), encryption.GroupVersionKind())
	require.Len(t, encryption.Resources[0].Providers, 1, "an identity provider would accept plain Secrets")
	require.Equal(t, []apiserverv1.Key{{Name: "slipway-1", Secret: base64.StdEncoding.EncodeToString(keys.SecretsKey)}},
		encryption.Resources[0].Providers[0].Secretbox.Keys)

	var egress apiserverv1beta1.EgressSelectorConfiguration
	read(egressFile, &egress)
	require.Equal(t, apiserverv1beta1.SchemeGroupVersion.String(), egress.APIVersion)
	require.Equal(t, "https://127.0.0.1:6443", egress.EgressSelections[0].Connection.Transport.TCP.URL)
	require.Equal(t, slotRoot+egressSocket, egress.EgressSelections[1].Connection.Transport.UDS.UDSName)

	var scheduler map[string]any
	read(schedulerFile, &scheduler)
	require.Contains(t, fmt.Sprint(scheduler["profiles"]), "scoringStrategy:map[type:MostAllocated]")
}

func TestK3sCollectsGarbageBelowTheMemoryLimit(t *testing.T) {
	require.Contains(t, serverEnv(Inputs{MemoryMB: 2048}), "GOMEMLIMIT=1536MiB")
	require.Contains(t, serverEnv(Inputs{MemoryMB: 50}), "GOMEMLIMIT=256MiB")
	require.NotContains(t, fmt.Sprint(serverEnv(Inputs{})), "GOMEMLIMIT")
}

// fieldsWithoutRoll are the fields of state.Cluster that reach k3s although the revision does not cover them.
var fieldsWithoutRoll = map[string]string{
	"ID":                  "it never changes",
	"Network.PodCIDR":     "the provider sets it once, and the schema makes it immutable",
	"Network.ServiceCIDR": "the provider sets it once, and the schema makes it immutable",
	"Network.DNSDomain":   "the provider sets it once, and the schema makes it immutable",

	"Release.Binary":      "it is the host's path for Release.Version, which the revision covers",
	"Capacity.GCPercent":  "it is a flag of the host, and a change should not roll all the host's clusters at once",
	"FrontURL":            "it is a flag of the host too, and k3s uses it only for a published issuer",
	"Capacity.MemoryMB":   "the keeper applies a new limit by itself, and k3s only paces its garbage collector by it",
	"CertificateLifetime": "the keeper rolls by itself when a certificate is due under the old or the new lifetime",
	"Nodes.Endpoint": "its first value comes with Controllers.ForNodes, which rolls. After that, the keeper rolls " +
		"by itself when the endpoint moves, as it does for a certificate that is due",
}

// TestChangedArgumentsCauseARoll changes each field of state.Cluster in turn. If that changes how k3s is started, the
// revision has to change too.
func TestChangedArgumentsCauseARoll(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 2).Funcs(
		func(endpoint *netip.AddrPort, c randfill.Continue) {
			*endpoint = netip.AddrPortFrom(netip.AddrFrom4([4]byte{203, 0, 113, byte(c.Int())}), uint16(c.Int()))
		})
	withoutRoll := sets.New[string]()
	for range 3 {
		var cluster state.Cluster
		filler.Fill(&cluster)
		start, revision := describeStart(t, &cluster), cluster.Revision()
		for path, field := range leafFields("", reflect.ValueOf(&cluster).Elem()) {
			original := reflect.New(field.Type()).Elem()
			original.Set(field)
			for attempt := range 6 { // the zero value, and then random values
				field.SetZero()
				if attempt > 0 {
					filler.Fill(field.Addr().Interface())
				}
				if cluster.Revision() == revision && describeStart(t, &cluster) != start {
					withoutRoll.Insert(path)
				}
			}
			field.Set(original)
		}
	}
	require.Equal(t, slices.Sorted(maps.Keys(fieldsWithoutRoll)), sets.List(withoutRoll),
		"a field that reaches k3s belongs in state.Settings, and in its Revision: see ServerArgs")
}

// describeStart returns, as text, all that a cluster's record decides of a slot's start.
func describeStart(t *testing.T, cluster *state.Cluster) string {
	in := InputsOf(cluster)
	files, err := configFiles(in.Settings)
	require.NoError(t, err)
	// Random values would miss a flag that depends on one value of an enum, so the other inputs count as they are.
	others := in
	others.Settings = state.Settings{}
	return fmt.Sprintf("%q %q %q %q %v", in.Release.Binary, ServerArgs(in), serverEnv(in), files, others)
}

// leafFields returns the fields of a struct by their paths, with nested structs flattened. A pointer to a struct is
// returned as well as that struct's fields.
func leafFields(prefix string, parent reflect.Value) map[string]reflect.Value {
	leaves := map[string]reflect.Value{}
	for info, field := range parent.Fields() {
		path := prefix + info.Name
		target := reflect.Indirect(field)
		nested := target.Kind() == reflect.Struct && target.NumField() > 0 && target.Type().Field(0).IsExported()
		if nested {
			maps.Copy(leaves, leafFields(path+".", target))
		}
		if field.CanSet() && (!nested || field.Kind() == reflect.Pointer) {
			leaves[path] = field
		}
	}
	return leaves
}
