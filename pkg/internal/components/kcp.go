package components

import (
	_ "embed"
	"fmt"
	"slices"
)

// KCPFrontsVariable is the environment variable that tells Slipway's build of kcp where mounts may lead. It names a
// folder with a file HOST:PORT.pem for each front, which holds that front's CA.
const KCPFrontsVariable = "SLIPWAY_KCP_FRONTS"

// These files compile only inside kcp's module. The go command skips a folder whose name starts with an underscore.
var (
	//go:embed _kcp/slipway_guards.go
	kcpGuards string
	//go:embed _kcp/slipway_mounts.go
	kcpMounts string
	//go:embed _kcp/slipway_handlers.go
	kcpHandlers string
	//go:embed _kcp/slipway_history.go
	kcpHistory string
)

// kcpPatch is what Slipway changes in kcp's module. docs/reference/up.md lists the changes, and scripts/licenses.sh
// names the files. Every string in it is part of kcp's cache key.
var kcpPatch = patch{
	module: "github.com/kcp-dev/kcp",
	files: []addedFile{
		{"pkg/server/slipway_guards.go", kcpGuards},
		{"pkg/reconciler/tenancy/workspace/slipway_mounts.go", kcpMounts},
		{"pkg/informer/slipway_handlers.go", kcpHandlers},
	},
	edits: slices.Concat(kcpBugEdits, kcpMemoryEdits, kcpIsolationEdits),
}

// kcpAPIServerPatch makes a watch cache drop the events of a burst, each of which holds a whole object.
var kcpAPIServerPatch = patch{
	module: "k8s.io/apiserver",
	files:  []addedFile{{"pkg/storage/cacher/slipway_history.go", kcpHistory}},
	edits: []edit{{
		file: "pkg/storage/cacher/watch_cache.go", // etcd's progress notifications reach this line every 5 s
		from: "w.resourceVersion = rv\n",
		to:   "w.resourceVersion = rv\nw.dropOldHistoryLocked()\n",
	}},
}

var kcpBugEdits = []edit{
	// kcp watches Events under both of their API groups. With a claim on Events, it then adds the claim's label
	// under one group and removes it under the other, in an endless loop that takes more than a core. The edit
	// comments the second watch out.
	{file: "pkg/informer/informer.go", from: `gvrFor("events.k8s.io", "v1", "events"):`, to: "//"},
	// The first request for /openapi/v3, which "kubectl apply" makes, builds all groups' documents at once. They
	// write to the same definitions, which sometimes crashes kcp. With nil definitions, each build makes its own.
	{
		file: "pkg/server/openapiv3/servicecache.go",
		from: "AdaptWebServices(ws), c.config)",
		to: "AdaptWebServices(ws), func(own common.OpenAPIV3Config) *common.OpenAPIV3Config " +
			"{ own.Definitions = nil; return &own }(*c.config))",
	},
	// kcp adds an annotation to a new object for the mutating webhooks. It then puts all the earlier annotations back,
	// which undoes the webhooks' changes to them. Later releases remove only their own.
	{
		file: "pkg/admission/mutatingwebhook/plugin.go",
		from: "defer undo()",
		to: "defer func() { a := u.GetAnnotations(); " +
			"delete(a, logicalcluster.AnnotationKey); u.SetAnnotations(a) }()",
	},
}

const (
	kcpQuotaController  = "pkg/reconciler/kubequota/kubequota_controller.go"
	kcpGarbageCollector = "pkg/reconciler/garbagecollector/garbagecollector_controller.go"
)

// kcpMemoryEdits make a mount cheap, and free what a deleted workspace has used.
var kcpMemoryEdits = []edit{
	// A mount gets a logical cluster that no request reaches, and with it a quota controller and a garbage collector.
	{
		file: "pkg/reconciler/tenancy/workspace/workspace_reconcile.go",
		from: "var errs []error",
		to: `if needsNoLogicalCluster(ws) {
		reconcilers = []reconciler{mountReconciler{c}, &metaDataReconciler{}}
	}

	var errs []error`,
	},
	{
		file: "pkg/admission/workspace/admission.go", // so that kcp, and nobody else, can call such a mount Ready
		from: `if ws.Spec.Cluster == "" {`,
		to:   `if ws.Spec.Cluster == "" && !isSystemPrivileged {`,
	},
	// Those two controllers add an event handler for each kind to informers that all workspaces share, and never remove
	// one. A handler holds two goroutines, a buffer and its whole controller.
	{
		file: kcpQuotaController,
		from: "c.resourceQuotaClusterInformer.Cluster(clusterName)",
		to:   "informer.QuotasUntilDone(ctx, c.resourceQuotaClusterInformer.Cluster(clusterName))",
	},
	{
		file: kcpQuotaController,
		from: "c.scopingGenericSharedInformerFactory.Cluster(clusterName)",
		to:   "informer.FactoryUntilDone(ctx, c.scopingGenericSharedInformerFactory.Cluster(clusterName))",
	},
	{
		file: kcpGarbageCollector,
		from: "c.dynamicDiscoverySharedInformerFactory.Cluster(clusterName)",
		to:   "informer.FactoryUntilDone(ctx, c.dynamicDiscoverySharedInformerFactory.Cluster(clusterName))",
	},
	// A queue's name is a label of its metrics, whose series stay for ever.
	{file: kcpQuotaController, from: `Name: "quota-" + clusterName.String(),`, to: `Name: "quota-monitors",`},
	{file: kcpGarbageCollector, from: `Name: "quota-" + clusterName.String(),`, to: `Name: "gc-monitors",`},
	// If a new workspace takes a deleted one's name soon enough, the old logical cluster is never finalized. Without
	// this error, kcp leaves the new workspace alone, and goes on.
	{
		file: "pkg/reconciler/core/logicalclusterdeletion/logicalcluster_deletion_controller.go",
		from: `return fmt.Errorf("could not get owner %s %s/%s in cluster %s is of wrong UID`, through: "err)",
	},
	// etcd holds up to 100,000 past writes in memory, for other members to catch up from. It has none.
	{
		file: "pkg/embeddedetcd/config.go",
		from: "cfg.Dir = o.Directory\n",
		to:   "cfg.Dir = o.Directory\ncfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 1000, 100\n",
	},
}

// kcpIsolationEdits isolate kcp from other local users, and its tenants from each other.
var kcpIsolationEdits = []edit{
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
	// Any workspace's admin can read kcp's metrics and profiles, and set its log level.
	{
		file: "pkg/server/config.go",
		from: `"request.auth.kcp.io", genericConfig.Authorization.Authorizer)`,
		to:   `"request.auth.kcp.io", guardProcessPaths(genericConfig.Authorization.Authorizer))`,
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
