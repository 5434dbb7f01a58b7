package components

import (
	_ "embed"
	"fmt"
)

// KCPFrontsVariable is the environment variable that tells Slipway's build of kcp where mounts may lead. It names a
// folder with a file HOST:PORT.pem for each front, which holds that front's CA.
const KCPFrontsVariable = "SLIPWAY_KCP_FRONTS"

// kcpGuards compiles only inside kcp's module. The go command skips a folder whose name starts with an underscore.
//
//go:embed _kcp/slipway_guards.go
var kcpGuards string

// kcpPatch fixes two bugs, and isolates kcp from other local users and its tenants from each other.
// docs/reference/up.md lists the changes, and scripts/licenses.sh names the files. Every string below is part of kcp's
// cache key.
//
//nolint:lll // the strings are kept as they are
var kcpPatch = patch{
	module: "github.com/kcp-dev/kcp",
	files:  []addedFile{{"pkg/server/slipway_guards.go", kcpGuards}},
	edits: []edit{
		// kcp watches Events under both of their API groups. With a claim on Events, it then adds the claim's label
		// under one group and removes it under the other, in an endless loop that takes more than a core. The edit
		// comments the second watch out.
		{file: "pkg/informer/informer.go", from: `gvrFor("events.k8s.io", "v1", "events"):`, to: "//"},
		// The first request for /openapi/v3, which "kubectl apply" makes, builds all groups' documents at once. They
		// write to the same definitions, which sometimes crashes kcp. With nil definitions, each build makes its own.
		{
			file: "pkg/server/openapiv3/servicecache.go",
			from: "AdaptWebServices(ws), c.config)",
			to: "AdaptWebServices(ws), " +
				"func(own common.OpenAPIV3Config) *common.OpenAPIV3Config { own.Definitions = nil; return &own }(*c.config))",
		},
		// GHSA-3j3q-wp9x-585p: the cache server asks for no login.
		{
			file: "pkg/server/cache.go",
			from: "preparedCacheServer.Handler)",
			to:   "requireLoopbackToken(preparedCacheServer.Handler, s.GenericConfig.LoopbackClientConfig.BearerToken))",
		},
		// GHSA-c7xh-gjv4-4jgv: a workspace's admin can impersonate kcp's own groups. This mux also serves the virtual
		// workspaces.
		{
			file: "pkg/server/config.go",
			from: "apiHandler = mux\n",
			to:   "apiHandler = limitImpersonation(mux, &genericConfig.Authentication)\n",
		},
		// kcp impersonates a new workspace's owner, whom it takes from an annotation that the owner could rewrite.
		{
			file: "pkg/admission/workspace/admission.go",
			from: `if old.Spec.Cluster != "" && ws.Spec.Cluster == "" {`,
			to:   refuseNewOwner("ws", "!isSystemPrivileged") + `if old.Spec.Cluster != "" && ws.Spec.Cluster == "" {`,
		},
		{
			file: "pkg/admission/logicalcluster/admission.go", // kcp's own groups are admitted before this line
			from: "oldSpec := toSet(old.Spec.Initializers)",
			to:   refuseNewOwner("logicalCluster", "true") + "oldSpec := toSet(old.Spec.Initializers)",
		},
		// GHSA-w2rr-38wv-8rrp and GHSA-q6hv-wcjr-wp8h: the virtual workspaces of exports and of initializers skip
		// authorization checks.
		{
			file: "pkg/server/virtual.go",
			from: "c.Extra.VirtualWorkspaces, err =",
			to: `recommendedConfig.Authorization.Authorizer = guardVirtualWorkspaces(
		recommendedConfig.Authorization.Authorizer, kcpSharedInformerFactory.Apis().V1alpha1().APIBindings().Lister())

	c.Extra.VirtualWorkspaces, err =`,
		},
		// The mount proxy takes a caller's token to any URL that a tenant names, and verifies no certificate there.
		{
			file: "pkg/server/localproxy.go",
			from: "proxy := httputil.NewSingleHostReverseProxy(url)", through: "proxy.ServeHTTP(w, req)",
			to: "serveMount(w, req, url)",
		},
		{file: "pkg/server/localproxy.go", from: `"crypto/tls"`},
		{file: "pkg/server/localproxy.go", from: `"net/http/httputil"`},
	},
}

// refuseNewOwner returns code for an admission plugin that forbids a change of the owner annotation, if condition
// holds. object is the name of the variable that holds the new object.
func refuseNewOwner(object, condition string) string {
	return fmt.Sprintf(`const ownerKey = "experimental.tenancy.kcp.io/owner"
		if owner := %s.Annotations[ownerKey]; %s && owner != "" && owner != old.Annotations[ownerKey] {
			return admission.NewForbidden(a, fmt.Errorf("the reserved annotation %%s cannot be changed", ownerKey))
		}
		`, object, condition)
}
