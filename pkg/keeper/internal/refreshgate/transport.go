package refreshgate

import (
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/relay"
)

// staleWarning is in the form that kubectl and client-go print.
const staleWarning = `299 - "External Secrets has not refreshed a Secret since the cluster started, ` +
	`so it may be out of date: see kubectl describe externalsecrets"`

// Wrap returns a transport for one request, which holds a read that would return an overdue Secret. It uses client to
// find out which Secrets a selector matches.
func (g *Gate) Wrap(next http.RoundTripper, client metadata.Interface) http.RoundTripper {
	pending := g.pendingRefreshes()
	if len(pending) == 0 {
		return next
	}
	return transport{next, client, pending}
}

// transport holds back one request. pending is captured before the request is sent, so a refresh that ends during the
// first read still causes a second read.
type transport struct {
	next    http.RoundTripper
	client  metadata.Interface
	pending []*refresh
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	// The request is sent once before it is held, so that a caller who may not read the Secret is refused at once, and
	// learns nothing.
	resp, err := t.next.RoundTrip(r)
	if err != nil || (resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotFound) {
		return resp, err
	}
	needed := t.neededBy(r)
	if len(needed) == 0 {
		return resp, nil
	}
	if !slices.ContainsFunc(needed, func(refresh *refresh) bool { return !refresh.isStale() }) {
		resp.Header.Add("Warning", staleWarning) // a second read would return the same values
		return resp, nil
	}

	resp.Body.Close()
	for _, refresh := range needed {
		select {
		case <-refresh.released.Done():
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
	}
	stale := slices.ContainsFunc(needed, (*refresh).isStale)
	if resp, err = t.next.RoundTrip(r); err == nil && stale {
		resp.Header.Add("Warning", staleWarning)
	}
	return resp, err
}

// neededBy returns the refreshes of the Secrets that a request reads.
func (t transport) neededBy(r *http.Request) []*refresh {
	info, err := relay.RequestInfo.NewRequestInfo(r)
	if err != nil || !readsSecrets(r, info) {
		return nil
	}
	// A list or a watch has a Name too if it selects one, as the kubelet's do.
	needed := slices.DeleteFunc(slices.Clone(t.pending), func(refresh *refresh) bool {
		return (info.Namespace != "" && info.Namespace != refresh.secret.Namespace) ||
			(info.Name != "" && info.Name != refresh.secret.Name)
	})

	query := r.URL.Query()
	selectors := metav1.ListOptions{
		LabelSelector: query.Get("labelSelector"), FieldSelector: query.Get("fieldSelector"),
	}
	if len(needed) == 0 || info.Name != "" || selectors == (metav1.ListOptions{}) {
		return needed
	}
	list, err := t.client.Resource(kube.Secrets.Resource).Namespace(info.Namespace).List(r.Context(), selectors)
	if err != nil {
		return needed
	}
	selected := sets.New[cache.ObjectName]()
	for _, secret := range list.Items {
		selected.Insert(cache.MetaObjectToName(&secret))
	}
	return slices.DeleteFunc(needed, func(refresh *refresh) bool { return !selected.Has(refresh.secret) })
}

// readsSecrets reports whether a request returns the current values of Secrets. A watch that resumes from a
// resourceVersion does not, because it gets only changes.
func readsSecrets(r *http.Request, info *request.RequestInfo) bool {
	isSecret := info.APIGroup == "" && info.Resource == "secrets"
	if !isSecret || r.Method != http.MethodGet || r.Body != nil {
		return false
	}
	query := r.URL.Query()
	version := query.Get("resourceVersion")
	return info.Verb != "watch" || version == "" || version == "0" || query.Get("sendInitialEvents") == "true"
}
