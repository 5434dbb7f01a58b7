package kcpauth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// idleTimeout lets the front's sockets go back to none when nobody asks.
const idleTimeout = 10 * time.Second

// KCP asks kcp, with each caller's own token. That needs no identity and no claim.
type KCP struct {
	url       string
	transport *http.Transport
}

// NewKCP returns a KCP.
func NewKCP(kcp state.KCP) (*KCP, error) {
	tlsConfig, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{
		CAData: []byte(kcp.CA), ServerName: kcp.ServerName, Insecure: kcp.Insecure,
	}})
	return &KCP{url: kcp.URL, transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true, IdleConnTimeout: idleTimeout,
		HTTP2: &http.HTTP2Config{SendPingTimeout: reviewTimeout, PingTimeout: reviewTimeout},
	}}, err
}

// refusal is kcp's 401, or its 403 or 404 for someone with no access to the workspace.
type refusal int

func (r refusal) Error() string { return http.StatusText(int(r)) }

// Review implements Reviewer.
func (k *KCP) Review(ctx context.Context, token string, target Target) (Verdict, error) {
	if !httpguts.ValidHeaderFieldValue(token) {
		return Verdict{}, nil
	}
	verdict, err := k.review(ctx, token, target)
	if code, refused := errors.AsType[refusal](err); refused {
		if code == http.StatusUnauthorized {
			return Verdict{}, nil
		}
		return Verdict{User: &user.DefaultInfo{}}, nil // kcp does not tell an outsider who they are
	}
	return verdict, err
}

func (k *KCP) review(ctx context.Context, token string, target Target) (Verdict, error) {
	self := authenticationv1.SelfSubjectReview{TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "SelfSubjectReview"}}
	if err := k.post(ctx, token, target, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &self); err != nil {
		return Verdict{}, err
	}
	who := self.Status.UserInfo
	if who.Username == "" || who.Username == user.Anonymous {
		return Verdict{}, nil
	}

	asked := verbs[target.Resource]
	allowed := make([]bool, len(asked))
	var group errgroup.Group
	for i, verb := range asked {
		group.Go(func() (err error) {
			allowed[i], err = k.allows(ctx, token, target, verb)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Verdict{}, err
	}
	verdict := Verdict{User: &user.DefaultInfo{Name: who.Username, Groups: who.Groups}}
	for i, verb := range asked {
		if allowed[i] {
			verdict.Verbs = append(verdict.Verbs, verb)
		}
	}
	if verdict.Role() != v1alpha1.RoleEdit {
		return verdict, nil
	}
	reads, err := k.allows(ctx, token, Target{target.LogicalCluster, Vaults, v1alpha1.VaultName}, v1alpha1.VerbRead)
	if err != nil {
		return Verdict{}, err
	}
	verdict.CanReadVault = reads
	return verdict, nil
}

// allows reports whether kcp gives a token's holder a verb on the target.
func (k *KCP) allows(ctx context.Context, token string, target Target, verb string) (bool, error) {
	review := authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SelfSubjectAccessReview"},
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: verb, Group: v1alpha1.GroupName, Resource: string(target.Resource), Name: target.Name,
		}},
	}
	err := k.post(ctx, token, target, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review)
	return review.Status.Allowed, err
}

// post follows no redirect, which would take the token elsewhere.
func (k *KCP) post(ctx context.Context, token string, target Target, path string, review any) error {
	body, err := json.Marshal(review)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, k.url+"/clusters/"+target.LogicalCluster+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{
		"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}, "Accept": {"application/json"},
		"User-Agent": {"slipway-front"},
		// An entry with no value is not sent, and lets net/http try again on a connection that had died.
		"Idempotency-Key": nil,
	}
	resp, err := k.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK, http.StatusCreated:
		return json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(review)
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return refusal(resp.StatusCode)
	default:
		return fmt.Errorf("kcp answers %s", resp.Status)
	}
}
