package k3s

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	apiserverv1beta1 "k8s.io/apiserver/pkg/apis/apiserver/v1beta1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// settingsArgs turns a tenant's settings into flags. The schema keeps commas and equals signs out of
// what is joined with them, and free text goes into files.
func settingsArgs(cluster *state.Cluster) []string {
	settings := cluster.APIServer
	var args []string
	set := func(flag string, values ...string) {
		if len(values) > 0 {
			args = append(args, "--kube-apiserver-arg="+flag+"="+strings.Join(values, ","))
		}
	}

	// The first issuer signs. With the same one everywhere, a cloud that trusts one cluster's tokens
	// could not tell them from another's.
	unique := "https://" + string(cluster.ID) + "." + state.DefaultDomain
	issuers := slices.Compact([]string{cmp.Or(settings.ServiceAccountIssuer, unique), unique})
	for _, issuer := range issuers {
		set("service-account-issuer", issuer)
	}
	if len(settings.APIAudiences) > 0 {
		set("api-audiences", settings.APIAudiences...)
	} else {
		set("api-audiences", append(issuers, "https://kubernetes.default.svc."+cluster.Network.DNSDomain)...)
	}

	set("anonymous-auth", "false") // k3s leaves this on when there is an authentication config
	if settings.OIDC != nil {
		set("authentication-config", inside(authenticationFile))
	}
	set("egress-selector-config-file", inside(egressFile))
	if settings.Audit.Level != v1alpha1.AuditNone {
		set("audit-policy-file", inside(auditPolicyFile))
		set("audit-log-path", "-")
	}

	set("runtime-config", pairs(settings.RuntimeConfig)...)
	set("disable-admission-plugins", settings.DisableAdmissionPlugins...)
	// This flag replaces k3s's own, which holds NodeRestriction.
	enabled := slices.Clone(settings.EnableAdmissionPlugins)
	if !slices.Contains(settings.DisableAdmissionPlugins, "NodeRestriction") {
		enabled = append(enabled, "NodeRestriction")
	}
	args = append(args, "--kube-apiserver-arg=enable-admission-plugins="+strings.Join(enabled, ","))

	if gates := strings.Join(pairs(settings.FeatureGates), ","); gates != "" {
		for _, component := range []string{"apiserver", "controller-manager", "scheduler"} {
			args = append(args, "--kube-"+component+"-arg=feature-gates="+gates)
		}
	}
	return args
}

func pairs(switches map[string]bool) []string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(switches)) {
		all = append(all, fmt.Sprintf("%s=%t", name, switches[name]))
	}
	return all
}

func authenticationConfig(oidc *v1alpha1.OIDC) apiserverv1.AuthenticationConfiguration {
	config := apiserverv1.AuthenticationConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "AuthenticationConfiguration"},
	}
	if oidc == nil {
		return config
	}
	jwt := apiserverv1.JWTAuthenticator{Issuer: apiserverv1.Issuer{
		URL: oidc.IssuerURL, Audiences: []string{oidc.ClientID}, CertificateAuthority: oidc.CertificateAuthority,
		EgressSelectorType: apiserverv1.EgressSelectorControlPlane,
	}}
	jwt.ClaimMappings.Username = apiserverv1.PrefixedClaimOrExpression{Claim: oidc.UsernameClaim, Prefix: oidc.UsernamePrefix}
	if oidc.GroupsClaim != "" {
		jwt.ClaimMappings.Groups = apiserverv1.PrefixedClaimOrExpression{Claim: oidc.GroupsClaim, Prefix: oidc.GroupsPrefix}
	}
	for _, claim := range slices.Sorted(maps.Keys(oidc.RequiredClaims)) {
		jwt.ClaimValidationRules = append(jwt.ClaimValidationRules, apiserverv1.ClaimValidationRule{Claim: claim, RequiredValue: oidc.RequiredClaims[claim]})
	}
	config.JWT = []apiserverv1.JWTAuthenticator{jwt}
	return config
}

// egressConfig keeps k3s's own way to nodes and Services, and adds the keeper's way to the rest.
// HTTPS_PROXY would catch the calls to kubelets too.
func egressConfig() apiserverv1beta1.EgressSelectorConfiguration {
	via := func(name string, transport apiserverv1beta1.Transport) apiserverv1beta1.EgressSelection {
		return apiserverv1beta1.EgressSelection{Name: name, Connection: apiserverv1beta1.Connection{
			ProxyProtocol: apiserverv1beta1.ProtocolHTTPConnect, Transport: &transport,
		}}
	}
	return apiserverv1beta1.EgressSelectorConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1beta1.SchemeGroupVersion.String(), Kind: "EgressSelectorConfiguration"},
		EgressSelections: []apiserverv1beta1.EgressSelection{
			via("cluster", apiserverv1beta1.Transport{TCP: &apiserverv1beta1.TCPTransport{
				URL: fmt.Sprintf("https://127.0.0.1:%d", supervisorPort),
				TLSConfig: &apiserverv1beta1.TLSConfig{
					CABundle:   inside(tlsDir + "server-ca.crt"),
					ClientCert: inside(tlsDir + "client-kube-apiserver.crt"),
					ClientKey:  inside(tlsDir + "client-kube-apiserver.key"),
				},
			}}),
			via("controlplane", apiserverv1beta1.Transport{UDS: &apiserverv1beta1.UDSTransport{UDSName: inside(egressSocket)}}),
		},
	}
}
