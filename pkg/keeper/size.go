package keeper

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const measureInterval = 15 * time.Second

// What is written to these is not stored, or ends in a deletion.
var (
	unstoredGroups       = []string{"authentication.k8s.io", "authorization.k8s.io"}
	unstoredSubresources = []string{"exec", "attach", "portforward", "proxy", "token", "eviction", "scale"}
)

// boundSize follows the datastore's size until ctx ends.
func (w *waking) boundSize(ctx context.Context, store *datastore.Store) {
	store.Bound(ctx, func() (int64, <-chan struct{}) {
		cluster, changed := w.desired.Get()
		return int64(cluster.Policy.MaxDatastoreMB) * 1e6, changed
	}, func(over bool) {
		w.overSize.Store(over)
		w.change(func(status *keeperlink.Status) { status.OverSize = over })
	})
}

// measureDatabase keeps its last figure while the server is away.
func (k *keeper) measureDatabase(ctx context.Context, store *datastore.Store) {
	for ctx.Err() == nil {
		if size, err := store.Bytes(ctx); err == nil {
			k.databaseBytes.Store(size)
		}
		select {
		case <-ctx.Done():
		case <-time.After(measureInterval):
		}
	}
}

// refusalForSize lets through what it takes to make room, and what keeps nodes and controllers going.
func (k *keeper) refusalForSize(r *http.Request, who keeperlink.Caller) *apierrors.StatusError {
	if !k.overSize.Load() || who.IsProvider || !slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch}, r.Method) {
		return nil
	}
	info, _ := relay.RequestInfo.NewRequestInfo(r) // the apiserver refuses what this cannot read
	changes := info.Verb == "update" || info.Verb == "patch"
	switch {
	case !info.IsResourceRequest, slices.Contains(unstoredGroups, info.APIGroup), slices.Contains(unstoredSubresources, info.Subresource):
		return nil
	case changes && strings.HasPrefix(who.User, "system:node:"), info.Verb == "update" && info.Resource == "leases" && r.ContentLength >= 0 && r.ContentLength < 2<<10:
		return nil
	case changes && k.isBeingDeleted(r.Context(), info): // it may wait for a finalizer to be removed
		return nil
	}
	cluster, _ := k.desired.Get()
	return apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden, fmt.Sprintf("this cluster takes no writes, as %s: delete objects to make room", cluster.Policy.SizeLimit))
}

func (k *keeper) isBeingDeleted(ctx context.Context, info *request.RequestInfo) bool {
	if info.Resource == "namespaces" {
		info.Namespace = ""
	}
	kind := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	object, err := k.api.Names.Resource(kind).Namespace(info.Namespace).Get(ctx, info.Name, metav1.GetOptions{})
	return err == nil && object.DeletionTimestamp != nil
}
