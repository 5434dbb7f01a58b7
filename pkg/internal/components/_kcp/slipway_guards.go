// This file is Slipway's, and is compiled into kcp's pkg/server. The edits in Slipway's
// pkg/internal/components/kcp.go call it.

package server

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericapiserver "k8s.io/apiserver/pkg/server"

	bootstrappolicy "github.com/kcp-dev/kcp/pkg/authorization/bootstrap"
	apiexportbuilder "github.com/kcp-dev/kcp/pkg/virtual/apiexport/builder"
	virtualcontext "github.com/kcp-dev/kcp/pkg/virtual/framework/context"
	dynamiccontext "github.com/kcp-dev/kcp/pkg/virtual/framework/dynamic/context"
	"github.com/kcp-dev/kcp/pkg/virtual/initializingworkspaces"
	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/kcp/sdk/apis/core"
	apisv1alpha1listers "github.com/kcp-dev/kcp/sdk/client/listers/apis/v1alpha1"
)

const (
	// frontsVariable names a folder with a file HOST:PORT.pem for each front that mounts may lead to. The file holds that
	// front's authority.
	frontsVariable = "SLIPWAY_KCP_FRONTS"
	// A front always shows a certificate from its own authority for this name.
	frontServerName = "slipway.internal"
	frontPathPrefix = "/services/slipway/"
)

func writeForbidden(w http.ResponseWriter, req *http.Request, reason error) {
	writeStatus(w, req, &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: reason.Error(),
	}})
}

func writeStatus(w http.ResponseWriter, req *http.Request, status *apierrors.StatusError) {
	responsewriters.ErrorNegotiated(status, errorCodecs, schema.GroupVersion{}, w, req)
}

func isKCPAdmin(who user.Info) bool {
	groups := who.GetGroups()
	return slices.Contains(groups, user.SystemPrivilegedGroup) || slices.Contains(groups, bootstrappolicy.SystemKcpAdminGroup)
}

// requireLoopbackToken lets only kcp's own clients through. Their token never leaves the process.
func requireLoopbackToken(next http.Handler, token string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if subtle.ConstantTimeCompare([]byte(req.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			writeStatus(w, req, apierrors.NewUnauthorized("the cache server is for kcp itself"))
			return
		}
		next.ServeHTTP(w, req)
	})
}

// limitImpersonation keeps a workspace's admin, whom RBAC allows to impersonate anyone, from gaining rights outside that
// workspace. It only refuses: what it lets through is still authorized as usual.
func limitImpersonation(next http.Handler, auth *genericapiserver.AuthenticationInfo) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		refusal := checkTenantImpersonation(req)
		if refusal == nil {
			next.ServeHTTP(w, req)
			return
		}
		// On a copy, because an authenticator removes the header that it has used.
		ctx := authenticator.WithAudiences(req.Context(), auth.APIAudiences)
		caller, ok, err := auth.Authenticator.AuthenticateRequest(req.Clone(ctx))
		switch {
		case err != nil || !ok:
			writeStatus(w, req, apierrors.NewUnauthorized("Unauthorized"))
		case isKCPAdmin(caller.User):
			next.ServeHTTP(w, req)
		default:
			writeForbidden(w, req, refusal)
		}
	})
}

// checkTenantImpersonation returns nil for a request that a tenant may make.
func checkTenantImpersonation(req *http.Request) error {
	impersonates := false
	for name := range req.Header {
		if strings.HasPrefix(name, authenticationv1.ImpersonateUserExtraHeaderPrefix) {
			// An extra says which workspace a service account belongs to.
			return errors.New("only kcp's admins may impersonate a user's extra fields")
		}
		impersonates = impersonates || strings.HasPrefix(name, "Impersonate-")
	}
	if !impersonates {
		return nil
	}
	for _, group := range req.Header.Values(authenticationv1.ImpersonateGroupHeader) {
		harmless := group == user.AllAuthenticated || group == user.AllUnauthenticated ||
			strings.HasPrefix(group, "system:serviceaccounts")
		if strings.HasPrefix(group, "system:") && !harmless {
			return fmt.Errorf("only kcp's admins may impersonate the group %q", group)
		}
	}
	// Virtual workspaces, and the admission of kcp's own kinds, check the user's rights in other workspaces.
	if strings.HasPrefix(req.URL.Path, "/services/") {
		return errors.New("only kcp's admins may impersonate in a virtual workspace")
	}
	if req.Method != http.MethodGet && strings.Contains(req.URL.Path, ".kcp.io/") {
		return errors.New("only kcp's admins may write kcp's own kinds as another user")
	}
	return nil
}

// guardProcessPaths keeps tenants from the paths that are about kcp's process, and so about all workspaces: its metrics,
// its profiles and its log level. kcp serves those in every workspace, to anyone whom that workspace's RBAC allows.
func guardProcessPaths(next authorizer.Authorizer) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, attr authorizer.Attributes) (authorizer.Decision, string, error) {
		cluster := request.ClusterFrom(ctx)
		if isRoot := cluster != nil && cluster.Name == core.RootCluster; isRoot || !isTenantOnProcessPath(attr) {
			return next.Authorize(ctx, attr)
		}
		return authorizer.DecisionDeny, processPathRefusal, nil
	})
}

const processPathRefusal = "kcp serves this path only in the root workspace"

func isTenantOnProcessPath(attr authorizer.Attributes) bool {
	first, _, _ := strings.Cut(strings.TrimLeft(attr.GetPath(), "/"), "/")
	return !attr.IsResourceRequest() && slices.Contains([]string{"metrics", "debug", "logs"}, first) && !isKCPAdmin(attr.GetUser())
}

// guardVirtualWorkspaces adds the checks that the virtual workspaces lack.
func guardVirtualWorkspaces(next authorizer.Authorizer, bindings apisv1alpha1listers.APIBindingClusterLister) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, attr authorizer.Attributes) (authorizer.Decision, string, error) {
		if isTenantOnProcessPath(attr) {
			return authorizer.DecisionDeny, processPathRefusal, nil
		}
		name, _ := virtualcontext.VirtualWorkspaceNameFrom(ctx)
		// It does not validate updates, and it acts as whichever owner a workspace's annotation names.
		if strings.HasPrefix(name, initializingworkspaces.VirtualWorkspaceName) && !isKCPAdmin(attr.GetUser()) {
			return authorizer.DecisionDeny, "only kcp's admins may act as an initializer", nil
		}
		// Reads are already filtered, by the export's identity or by the label of an accepted claim.
		if name == apiexportbuilder.VirtualWorkspaceName && attr.IsResourceRequest() && !attr.IsReadOnly() {
			granted, err := workspaceGrants(ctx, attr, bindings)
			if err != nil || !granted {
				return authorizer.DecisionDeny, "the workspace has neither bound this resource nor accepted a claim on it", err
			}
		}
		return next.Authorize(ctx, attr)
	})
}

// workspaceGrants reports whether the workspace of a request has given its resource to the export in the request's path.
func workspaceGrants(ctx context.Context, attr authorizer.Attributes, bindings apisv1alpha1listers.APIBindingClusterLister) (bool, error) {
	cluster := request.ClusterFrom(ctx)
	if cluster == nil || cluster.Name.Empty() {
		return false, nil
	}
	all, err := bindings.Cluster(cluster.Name).List(labels.Everything())
	if err != nil {
		return false, err
	}
	export := string(dynamiccontext.APIDomainKeyFrom(ctx))
	for _, binding := range all {
		reference := binding.Spec.Reference.Export
		if reference == nil || binding.Status.APIExportClusterName+"/"+reference.Name != export {
			continue
		}
		for _, bound := range binding.Status.BoundResources {
			if bound.Group == attr.GetAPIGroup() && bound.Resource == attr.GetResource() {
				return true, nil
			}
		}
		for _, claim := range binding.Spec.PermissionClaims {
			if claim.State == apisv1alpha1.ClaimAccepted && claim.Group == attr.GetAPIGroup() && claim.Resource == attr.GetResource() {
				return true, nil
			}
		}
	}
	return false, nil
}

// serveMount forwards a request to the URL of a mount, which a tenant chooses, only if that is a known front's.
func serveMount(w http.ResponseWriter, req *http.Request, target *url.URL) {
	authority, known := frontAuthority(target)
	if !known {
		writeForbidden(w, req, errors.New("this mount does not lead to a Slipway front that kcp knows"))
		return
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{
		TLSClientConfig:     &tls.Config{RootCAs: authority, ServerName: frontServerName, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: time.Minute,
		DisableKeepAlives:   true, // nothing would use, or close, an idle connection
	}
	proxy.ServeHTTP(w, req)
}

func frontAuthority(target *url.URL) (*x509.CertPool, bool) {
	folder, name := os.Getenv(frontsVariable), target.Host+".pem"
	if folder == "" || name != filepath.Base(name) || target.Scheme != "https" || !strings.HasPrefix(target.Path, frontPathPrefix) {
		return nil, false
	}
	content, err := os.ReadFile(filepath.Join(folder, name))
	if err != nil {
		return nil, false
	}
	authority := x509.NewCertPool()
	return authority, authority.AppendCertsFromPEM(content)
}
