package keeper

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/keeper/internal/images"
)

// serveImages needs no slot, so it wakes no cluster.
func (k *keeper) serveImages(w http.ResponseWriter, r *http.Request, who keeperlink.Caller) {
	if !adminOnly(w, r, who, "load images", "it takes a POST to load images, and a DELETE to forget them", http.MethodPost, http.MethodDelete) {
		return
	}
	var (
		loaded []string
		err    error
	)
	if cluster, _ := k.desired.Get(); r.Method == http.MethodPost {
		loaded, err = k.images.Load(r.Body, cluster.Limits.ImagesMB)
	} else {
		err = k.images.Clear()
	}
	if _, bad := errors.AsType[images.BadArchiveError](err); bad {
		apistatus.Write(w, apierrors.NewBadRequest(err.Error()))
		return
	} else if err != nil {
		slog.Error("keep images", "error", err)
		_, message := describe(hostError{"keep the images", err})
		apistatus.Write(w, apistatus.New(http.StatusInternalServerError, metav1.StatusReasonInternalError, message))
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for _, name := range loaded {
		fmt.Fprintln(w, name)
	}
}
