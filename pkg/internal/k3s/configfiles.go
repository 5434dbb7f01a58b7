package k3s

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// configFiles returns the files that follow from a cluster's settings, by their paths in the slot's folder. Like
// ServerArgs, it is a pure function. k3s reads a config file only if ServerArgs names it. A template takes only enums:
// a tenant's free text has to go through json.Marshal.
func configFiles(settings state.Settings) (map[string]string, error) {
	authentication, err := json.Marshal(authenticationConfig(settings.APIServer.OIDC))
	return map[string]string{
		authenticationFile: string(authentication),
		auditPolicyFile:    fmt.Sprintf(auditPolicy, cmp.Or(settings.APIServer.Audit.Level, v1alpha1.AuditMetadata)),
		schedulerFile:      fmt.Sprintf(schedulerConfig, settings.Controllers.Scheduler.ScoringStrategy),
		egressFile:         fmt.Sprintf(egressConfig, loopbackURL(supervisorPort), slotRoot+tlsDir),
		coreDNSSkipFile:    "",
	}, err
}

func authenticationConfig(oidc *v1alpha1.OIDC) (config apiserverv1.AuthenticationConfiguration) {
	config.SetGroupVersionKind(apiserverv1.SchemeGroupVersion.WithKind("AuthenticationConfiguration"))
	if oidc == nil {
		return config
	}

	jwt := apiserverv1.JWTAuthenticator{Issuer: apiserverv1.Issuer{
		URL:                  oidc.IssuerURL,
		Audiences:            []string{oidc.ClientID},
		CertificateAuthority: oidc.CertificateAuthority,
		EgressSelectorType:   apiserverv1.EgressSelectorControlPlane,
	}}
	claims := &jwt.ClaimMappings
	claims.Username = apiserverv1.PrefixedClaimOrExpression{Claim: oidc.UsernameClaim, Prefix: oidc.UsernamePrefix}
	if oidc.GroupsClaim != "" {
		claims.Groups = apiserverv1.PrefixedClaimOrExpression{Claim: oidc.GroupsClaim, Prefix: oidc.GroupsPrefix}
	}
	for _, claim := range slices.Sorted(maps.Keys(oidc.RequiredClaims)) {
		jwt.ClaimValidationRules = append(jwt.ClaimValidationRules,
			apiserverv1.ClaimValidationRule{Claim: claim, RequiredValue: oidc.RequiredClaims[claim]})
	}
	config.JWT = append(config.JWT, jwt)
	return config
}

// auditPolicy is a format string for the audit level. The policy leaves out the control plane's own requests, which
// would soon push all others out of the log. That hides no user: only the cluster's admin could give someone one of
// these names, and an admin can turn the log off anyway. Impersonation is logged under the real user.
const auditPolicy = `{
  "apiVersion": "audit.k8s.io/v1",
  "kind": "Policy",
  "omitStages": ["RequestReceived"],
  "omitManagedFields": true,
  "rules": [
    {"level": "None", "users": [
      "system:apiserver", "system:kube-controller-manager", "system:kube-scheduler",
      "` + supervisorUser + `", "` + agentUser + `", "` + KeeperUser + `"
    ]},
    {"level": "None", "verbs": ["get", "list", "watch"], "users": ["` + keeperlink.ScalerUser + `"]},
    {"level": "None", "verbs": ["get", "list", "watch"], "nonResourceURLs": ["/api", "/apis"],
     "userGroups": ["system:serviceaccounts:kube-system"]},
    {"level": "Metadata", "resources": [
      {"resources": ["secrets", "serviceaccounts/token"]},
      {"group": "authentication.k8s.io", "resources": ["tokenreviews"]}
    ]},
    {"level": %q}
  ]
}`

// schedulerConfig is a format string for the scoring strategy. It repeats k3s's flags for the kubeconfig and for
// profiling, which the scheduler ignores once it has a config file.
const schedulerConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: "` + slotRoot + dataDir + `/server/cred/scheduler.kubeconfig"}
enableProfiling: false
profiles:
  - schedulerName: default-scheduler
    pluginConfig:
      - name: NodeResourcesFit
        args: {scoringStrategy: {type: %q}}
`

// egressConfig is a format string for the supervisor's URL and k3s's folder of certificates. It keeps k3s's own tunnel
// to nodes and Services, and sends all other traffic to the keeper's egress proxy. HTTPS_PROXY would catch the calls to
// kubelets too.
const egressConfig = `{
  "apiVersion": "apiserver.k8s.io/v1beta1",
  "kind": "EgressSelectorConfiguration",
  "egressSelections": [
    {"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": {"tcp": {
      "url": "%[1]s",
      "tlsConfig": {
        "caBundle": "%[2]sserver-ca.crt",
        "clientCert": "%[2]sclient-kube-apiserver.crt",
        "clientKey": "%[2]sclient-kube-apiserver.key"
      }
    }}}},
    {"name": "controlplane", "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {
      "udsName": "` + slotRoot + egressSocket + `"
    }}}}
  ]
}`

// encryptionConfig is a format string for the key for Secrets, in base64. It has no identity provider, so the apiserver
// never accepts a stored Secret that is not encrypted.
const encryptionConfig = `{
  "apiVersion": "apiserver.config.k8s.io/v1",
  "kind": "EncryptionConfiguration",
  "resources": [{
    "resources": ["secrets"],
    "providers": [{"secretbox": {"keys": [{"name": "` + secretsKeyName + `", "secret": %q}]}}]
  }]
}`
