package kcpauth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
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

// idleTimeout is short, so that an idle front holds no connection to kcp.
const idleTimeout = 10 * time.Second

// maxResponseSize is above the size of any object that kcp stores.
const maxResponseSize = 4 << 20

var (
	errBadToken = errors.New("kcp does not accept the token")
	errNoAccess = errors.New("the user has no access to the workspace")
)

// Client is a Reviewer that asks kcp with each caller's own token, so it needs no identity and no permission claim.
type Client struct {
	url       string
	transport *http.Transport
}

// NewClient returns a Client for a kcp.
func NewClient(kcp state.KCP) (*Client, error) {
	tlsConfig, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{
		CAData: []byte(kcp.CA), ServerName: kcp.ServerName, Insecure: kcp.Insecure,
	}})
	return &Client{url: kcp.URL, transport: &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		TLSClientConfig:   tlsConfig,
		ForceAttemptHTTP2: true,
		IdleConnTimeout:   idleTimeout,
		HTTP2:             &http.HTTP2Config{SendPingTimeout: reviewTimeout, PingTimeout: reviewTimeout},
	}}, err
}

// Review implements Reviewer.
func (c *Client) Review(ctx context.Context, token string, target Target) (Access, error) {
	if !httpguts.ValidHeaderFieldValue(token) {
		return Access{}, nil
	}
	switch access, err := c.review(ctx, token, target); {
	case err == nil:
		return access, nil
	case errors.Is(err, errBadToken):
		return Access{}, nil
	case errors.Is(err, errNoAccess):
		return Access{User: &user.DefaultInfo{}}, nil // kcp does not tell such a user their name
	default:
		return Access{}, err
	}
}

func (c *Client) review(ctx context.Context, token string, target Target) (access Access, err error) {
	self := authenticationv1.SelfSubjectReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "SelfSubjectReview"},
	}
	if err := c.post(ctx, token, target, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &self); err != nil {
		return access, err
	}
	caller := self.Status.UserInfo
	if caller.Username == "" || caller.Username == user.Anonymous {
		return access, errBadToken
	}
	access.User = &user.DefaultInfo{Name: caller.Username, Groups: caller.Groups}

	candidates := verbs[target.Resource]
	allowed := make([]bool, len(candidates))
	var group errgroup.Group
	for i, verb := range candidates {
		group.Go(func() (err error) {
			allowed[i], err = c.isAllowed(ctx, token, target, verb)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return access, err
	}
	for i, verb := range candidates {
		if allowed[i] {
			access.Verbs = append(access.Verbs, verb)
		}
	}

	if target.Resource == Clusters && access.Role() != v1alpha1.RoleAdmin {
		if access.OwnedID, err = c.ownedID(ctx, token, target, caller.Username); access.OwnedID != "" {
			access.Verbs = slices.Insert(access.Verbs, 0, string(v1alpha1.RoleAdmin))
		}
	}
	if err == nil && access.Role() == v1alpha1.RoleEdit {
		access.CanReadVault, err = c.isAllowed(ctx, token, VaultOf(target.LogicalCluster), v1alpha1.VerbRead)
	}
	return access, err
}

// ownedID returns the id of the target Cluster if the user is a developer and owns it, and otherwise "".
func (c *Client) ownedID(ctx context.Context, token string, target Target, user string) (state.ID, error) {
	if isDeveloper, err := c.isAllowed(ctx, token, target, v1alpha1.VerbOwn); !isDeveloper {
		return "", err
	}
	var cluster struct {
		metav1.ObjectMeta `json:"metadata"`

		Status struct {
			ID state.ID `json:"id"`
		} `json:"status"`
	}
	path := "/apis/" + v1alpha1.SchemeGroupVersion.String() + "/" + string(Clusters) + "/" + target.Name
	switch err := c.do(ctx, http.MethodGet, token, target, path, nil, &cluster); {
	case errors.Is(err, errNoAccess):
		return "", nil
	case err != nil || v1alpha1.OwnerOf(&cluster) != user:
		return "", err
	}
	return cluster.Status.ID, nil
}

// isAllowed reports whether kcp gives a token's holder a verb on the target.
func (c *Client) isAllowed(ctx context.Context, token string, target Target, verb string) (bool, error) {
	review := authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SelfSubjectAccessReview"},
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: verb, Group: v1alpha1.GroupName, Resource: string(target.Resource), Name: target.Name,
		}},
	}
	err := c.post(ctx, token, target, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review)
	return review.Status.Allowed, err
}

// post creates a review in the target's workspace, and decodes the response into it.
func (c *Client) post(ctx context.Context, token string, target Target, path string, review any) error {
	body, err := json.Marshal(review)
	if err != nil {
		return err
	}
	return c.do(ctx, http.MethodPost, token, target, path, body, review)
}

// do sends a request to the target's workspace, and decodes the response into out. It follows no redirect, which would
// send the token elsewhere.
func (c *Client) do(ctx context.Context, method, token string, target Target, path string, body []byte, out any) error {
	url := c.url + "/clusters/" + target.LogicalCluster + path
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{
		"Authorization": {"Bearer " + token},
		"Content-Type":  {"application/json"},
		"Accept":        {"application/json"},
		"User-Agent":    {"slipway-front"},
		// A header with no value is not sent, but lets net/http retry a POST after a connection has died.
		"Idempotency-Key": nil,
	}

	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK, http.StatusCreated:
		return json.NewDecoder(io.LimitReader(resp.Body, maxResponseSize)).Decode(out)
	case http.StatusUnauthorized:
		return errBadToken
	case http.StatusForbidden, http.StatusNotFound:
		return errNoAccess
	default:
		return fmt.Errorf("kcp answers %s", resp.Status)
	}
}
