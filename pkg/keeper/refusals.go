package keeper

import (
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

// refuse has a client of a cluster that moves dial again, which it may do at once: nothing has been applied.
func refuse(w http.ResponseWriter, refusal *apierrors.StatusError) {
	if refusal.ErrStatus.Message == movingAway {
		w.Header().Set("Connection", "close")
		w.Header().Set("Retry-After", "1")
	}
	apistatus.Write(w, refusal)
}

// adminOnly reports whether a request to one of the keeper's own paths may go on, and refuses it otherwise.
// action is what only admins may do, and usage is for a request with another method.
func adminOnly(w http.ResponseWriter, r *http.Request, who keeperlink.Caller, action, usage string, methods ...string) bool {
	switch {
	case !slices.Contains(who.Groups, v1alpha1.RoleAdmin.Group()) && !slices.Contains(who.Groups, "system:masters"):
		apistatus.Write(w, apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden, "only a Cluster's admins may "+action))
	case !slices.Contains(methods, r.Method):
		apistatus.Write(w, apistatus.New(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, usage))
	default:
		return true
	}
	return false
}
