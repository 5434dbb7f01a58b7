package virtual

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// kcpPrefix starts every user and group name that comes from kcp, so that none can pose as one of the cluster's own.
const kcpPrefix = "kcp:"

// outageLog rate-limits the warnings about kcp and the vault server.
var outageLog = rate.Sometimes{Interval: time.Second}

// logKCPOutage logs that kcp has not answered. It names the workspace by its logical cluster, because the front looks
// nothing up for an unauthenticated caller.
func logKCPOutage(r *http.Request, target kcpauth.Target, err error) {
	if r.Context().Err() != nil {
		return
	}
	subject := slog.String("workspace", target.LogicalCluster)
	if target.Resource == kcpauth.Clusters {
		subject = state.Owner{LogicalCluster: target.LogicalCluster, Name: target.Name}.LogAttr()
	}
	outageLog.Do(func() { slog.Warn("ask kcp about a caller", subject, "error", err) })
}

// login authenticates and authorizes one request to a cluster, by asking kcp.
type login struct {
	reviewer kcpauth.Reviewer
	target   kcpauth.Target

	// AuthenticateToken sets the remaining fields.
	token  string
	access kcpauth.Access
	// kcpErr is set if kcp could not answer. The client must then not be told that its token is bad.
	kcpErr error
}

// AuthenticateToken implements authenticator.Token.
func (l *login) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	l.token = token
	l.access, l.kcpErr = l.reviewer.Review(ctx, token, l.target)
	return &authenticator.Response{User: l.access.User}, l.kcpErr == nil && l.access.User != nil, l.kcpErr
}

// authorize returns nil if the caller has any role on the Cluster. The cluster's own RBAC decides the rest.
func (l *login) authorize(r *http.Request) *apierrors.StatusError {
	auth := union.NewFailOnError(bearertoken.New(l), websocket.NewProtocolAuthenticator(l))
	response, authenticated, _ := auth.AuthenticateRequest(r)
	switch {
	case l.kcpErr != nil:
		logKCPOutage(r, l.target, l.kcpErr)
		return apierrors.NewServiceUnavailable(
			"kcp cannot say who you are: try again, or use a Credential, which needs no kcp")
	case !authenticated && l.token != "":
		return apierrors.NewUnauthorized("kcp does not accept this token: " +
			"it may have expired, or be a cluster's own, which works at status.endpoint")
	case !authenticated:
		return apierrors.NewUnauthorized(
			"this address takes a kcp bearer token: with a client certificate, use a Credential")
	case l.access.Role() == "":
		return forbidden(r, response.User)
	}
	return nil
}

// forbidden returns a 403 with the message that an apiserver would give.
func forbidden(r *http.Request, caller user.Info) *apierrors.StatusError {
	const reason = "kcp gives you none of the verbs admin, edit and view on that Cluster, nor own as its owner"
	info, _ := relay.RequestInfo.NewRequestInfo(r) // after an error, info holds what could be parsed
	if caller.GetName() == "" {
		resource := schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
		return apierrors.NewForbidden(resource, info.Name, errors.New(reason+", or no access to its workspace"))
	}
	return responsewriters.ForbiddenStatusError(&authorizer.AttributesRecord{
		User:            caller,
		Verb:            info.Verb,
		Path:            info.Path,
		ResourceRequest: info.IsResourceRequest,
		APIGroup:        info.APIGroup,
		Resource:        info.Resource,
		Subresource:     info.Subresource,
		Namespace:       info.Namespace,
		Name:            info.Name,
	}, reason)
}

// caller returns the identity under which the cluster sees the request.
func (l *login) caller(address netip.Addr) keeperlink.Caller {
	groups := []string{l.access.Role().Group()}
	if l.access.CanReadVault {
		groups = append(groups, v1alpha1.VaultEditors)
	}
	for _, group := range l.access.User.GetGroups() {
		groups = append(groups, kcpPrefix+group)
	}
	return keeperlink.Caller{User: kcpPrefix + l.access.User.GetName(), Groups: groups, Address: address}
}

// isRevoked reports whether the latest review takes away any group with which the request was admitted.
func (l *login) isRevoked(latest kcpauth.Access) bool {
	lostVault := l.access.CanReadVault && !latest.CanReadVault
	return latest.Role() != l.access.Role() || latest.OwnedID != l.access.OwnedID || lostVault ||
		!sets.New(latest.User.GetGroups()...).HasAll(l.access.User.GetGroups()...)
}

// cancelOnRevocation returns a context that ends when the caller's access is revoked, or kcp can no longer confirm it.
func (l *login) cancelOnRevocation(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	// Most requests end long before the timer fires, and so cost no goroutine.
	timer := time.AfterFunc(time.Until(l.access.Expires), func() {
		defer cancel()
		for {
			latest, err := l.reviewer.Review(ctx, l.token, l.target)
			if err != nil || l.isRevoked(latest) {
				return
			}
			if !backoff.Sleep(ctx, time.Until(latest.Expires)) {
				return
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}
