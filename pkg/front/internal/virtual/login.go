package virtual

import (
	"context"
	"fmt"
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
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// kcpPrefix goes before every name that kcp gives, so that none can pose as one of the cluster's.
const kcpPrefix = "kcp:"

var outageLog = rate.Sometimes{Interval: time.Second}

func logOutage(r *http.Request, target kcpauth.Target, err error) {
	if r.Context().Err() == nil {
		outageLog.Do(func() { slog.Warn("ask kcp about a caller", about(target), "error", err) })
	}
}

// about names a workspace by its logical cluster: until kcp knows the caller, the front looks nothing up.
func about(target kcpauth.Target) slog.Attr {
	if target.Resource != kcpauth.Clusters {
		return slog.String("workspace", target.LogicalCluster)
	}
	return state.Owner{LogicalCluster: target.LogicalCluster, Name: target.Name}.LogAttr()
}

// login is one request's standing with kcp. It is that request's authenticator.
type login struct {
	reviewer kcpauth.Reviewer
	target   kcpauth.Target

	token   string
	verdict kcpauth.Verdict
	// outage is set if kcp could not answer, which is no reason to tell a client that its token is bad.
	outage error
}

// AuthenticateToken implements authenticator.Token.
func (l *login) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	l.token = token
	l.verdict, l.outage = l.reviewer.Review(ctx, token, l.target)
	return &authenticator.Response{User: l.verdict.User}, l.outage == nil && l.verdict.User != nil, l.outage
}

// check returns nil if the request may go on.
func (l *login) check(r *http.Request) *apierrors.StatusError {
	who, known, _ := union.NewFailOnError(bearertoken.New(l), websocket.NewProtocolAuthenticator(l)).AuthenticateRequest(r)
	if l.outage != nil {
		logOutage(r, l.target, l.outage)
		return apierrors.NewServiceUnavailable("kcp cannot say who you are: try again, or use a Credential, which needs no kcp")
	}
	if !known && l.token != "" {
		return apierrors.NewUnauthorized("kcp does not accept this token: it may have expired, or be a cluster's own, which works at status.endpoint")
	} else if !known {
		return apierrors.NewUnauthorized("this address takes a kcp bearer token: with a client certificate, use a Credential")
	}
	// Any role may come in. What it may do there is for the cluster's own RBAC to say.
	if l.verdict.Role() == "" {
		return forbidden(r, who.User)
	}
	return nil
}

// forbidden words a refusal as an apiserver would.
func forbidden(r *http.Request, who user.Info) *apierrors.StatusError {
	const reason = "kcp gives you none of the verbs admin, edit and view on that Cluster"
	info, _ := relay.RequestInfo.NewRequestInfo(r) // it fills in what it can
	a := &authorizer.AttributesRecord{
		User: who, Verb: info.Verb, Path: info.Path, ResourceRequest: info.IsResourceRequest,
		APIGroup: info.APIGroup, Resource: info.Resource, Subresource: info.Subresource, Namespace: info.Namespace, Name: info.Name,
	}
	if who.GetName() == "" {
		return apierrors.NewForbidden(schema.GroupResource{Group: a.APIGroup, Resource: a.Resource}, a.Name, fmt.Errorf("%s, or no access to its workspace", reason))
	}
	return responsewriters.ForbiddenStatusError(a, reason)
}

func (l *login) caller(from netip.Addr) keeperlink.Caller {
	who := keeperlink.Caller{User: kcpPrefix + l.verdict.User.GetName(), Groups: []string{l.verdict.Role().Group()}, Address: from}
	if l.verdict.CanReadVault {
		who.Groups = append(who.Groups, v1alpha1.VaultEditors)
	}
	for _, group := range l.verdict.User.GetGroups() {
		who.Groups = append(who.Groups, kcpPrefix+group)
	}
	return who
}

// stillHolds reports whether a later verdict gives the caller all the groups that the request came in with.
func (l *login) stillHolds(now kcpauth.Verdict) bool {
	return now.Role() == l.verdict.Role() && (now.CanReadVault || !l.verdict.CanReadVault) &&
		sets.New(now.User.GetGroups()...).HasAll(l.verdict.User.GetGroups()...)
}

// whileItHolds returns a context that ends when kcp's verdict changes, or kcp can no longer give one.
func (l *login) whileItHolds(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	// Most requests end long before this fires, and so cost no goroutine.
	timer := time.AfterFunc(time.Until(l.verdict.Expires), func() {
		defer cancel()
		for {
			now, err := l.reviewer.Review(ctx, l.token, l.target)
			if err != nil || !l.stillHolds(now) {
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Until(now.Expires)):
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}
