package proxy

import (
	"context"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"slipway.dev/slipway/pkg/internal/network/relay"
)

// maxLeaseBytes is the size below which an update of a Lease counts as a renewal.
const maxLeaseBytes = 2 << 10

var (
	writeMethods = []string{http.MethodPost, http.MethodPut, http.MethodPatch}
	// A write to these groups and subresources is not stored, or results in a deletion.
	unstoredGroups       = []string{"authentication.k8s.io", "authorization.k8s.io"}
	unstoredSubresources = []string{"exec", "attach", "portforward", "proxy", "token", "eviction", "scale"}
)

// limitDatastoreSize refuses writes while the datastore is over the size that its Policy allows.
func (f *forwarder) limitDatastoreSize(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if slices.Contains(writeMethods, r.Method) && f.cfg.Lifecycle.OverSize() && !f.isExemptWrite(r) {
		limit := f.cfg.Desired().Policy.SizeLimit
		writeError(w, forbidden("this cluster takes no writes, as %s: delete objects to make room", limit))
		return
	}
	next.ServeHTTP(w, r)
}

// isExemptWrite reports whether a write is needed to free space, or to keep nodes and controllers running.
func (f *forwarder) isExemptWrite(r *http.Request) bool {
	caller := stateOf(r).caller
	info, _ := relay.RequestInfo.NewRequestInfo(r) // the apiserver refuses a request that this cannot parse
	isUnstored := !info.IsResourceRequest ||
		slices.Contains(unstoredGroups, info.APIGroup) ||
		slices.Contains(unstoredSubresources, info.Subresource)
	isSmall := r.ContentLength >= 0 && r.ContentLength < maxLeaseBytes
	isLeaseRenewal := info.Verb == "update" && info.Resource == "leases" && isSmall
	if caller.IsProvider || isUnstored || isLeaseRenewal {
		return true
	}
	if info.Verb != "update" && info.Verb != "patch" {
		return false
	}
	// An object that is being deleted may be waiting for a finalizer to be removed.
	return strings.HasPrefix(caller.User, "system:node:") || f.isBeingDeleted(r.Context(), info)
}

func (f *forwarder) isBeingDeleted(ctx context.Context, info *request.RequestInfo) bool {
	namespace := info.Namespace
	if info.Resource == "namespaces" {
		namespace = ""
	}
	resource := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	client := f.cfg.Lifecycle.Metadata().Resource(resource).Namespace(namespace)
	object, err := client.Get(ctx, info.Name, metav1.GetOptions{})
	return err == nil && object.DeletionTimestamp != nil
}
