package keeper

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/files/logfile"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/process/logging"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// logRetention bounds the keeper's log, k3s's and External Secrets'.
var logRetention = logfile.Retention{MaxSizeMB: 5, MaxBackups: 2}

// logTo has every line of the process name the cluster.
func (k *keeper) logTo(w io.Writer, id state.ID) {
	format := logging.Text
	if host, err := state.Read[state.Host](k.host.HostFile()); err == nil && host.JSONLogs {
		format = logging.JSON
	}
	logging.To(w, format, func() slog.Attr {
		if cluster, _ := k.desired.Get(); cluster != nil {
			return cluster.LogAttr()
		}
		return slog.Any("id", id)
	})
}

// serveLog needs no slot, so a tenant can read why theirs does not start.
func serveLog(w http.ResponseWriter, r *http.Request, who keeperlink.Caller, log *logfile.Log) {
	if !adminOnly(w, r, who, "read its logs", "a log can only be read", http.MethodGet) {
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
