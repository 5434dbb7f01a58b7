package keeper

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/apistatus"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/logfile"
)

// logRetention bounds the keeper's log, k3s's and External Secrets'.
var logRetention = logfile.Retention{MaxSizeMB: 5, MaxBackups: 2}

func isAdmin(who keeperlink.Caller) bool {
	return slices.Contains(who.Groups, v1alpha1.RoleAdmin.Group()) || slices.Contains(who.Groups, "system:masters")
}

// serveLog needs no slot, so a tenant can read why theirs does not start.
func serveLog(w http.ResponseWriter, r *http.Request, who keeperlink.Caller, log *logfile.Log) {
	if !isAdmin(who) {
		apistatus.Write(w, apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden, "only a Cluster's admins may read its logs"))
		return
	}
	if r.Method != http.MethodGet {
		apistatus.Write(w, apistatus.New(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "a log can only be read"))
		return
	}
	query, lines, follow := r.URL.Query(), logfile.All, false
	var tailErr, followErr error
	if query.Has("tail") {
		lines, tailErr = strconv.Atoi(query.Get("tail"))
	}
	if query.Has("follow") {
		follow, followErr = strconv.ParseBool(query.Get("follow"))
	}
	if tailErr != nil || lines < logfile.All || lines > 1<<30 || followErr != nil {
		apistatus.Write(w, apierrors.NewBadRequest("tail must be a number of lines, or -1 for all, and follow must be true or false"))
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	controller := http.NewResponseController(w)
	if log.Copy(r.Context(), w, lines, follow, func() { _ = controller.Flush() }) != nil {
		panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
	}
}

// expireAudit removes old entries from the log of a cluster that nobody uses.
func (k *keeper) expireAudit(ctx context.Context) error {
	tick := time.NewTicker(time.Hour)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case now := <-tick.C:
			k.audit.Expire(now)
		}
	}
}
