package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/logfile"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
	"slipway.dev/slipway/pkg/keeper/internal/hosterror"
	"slipway.dev/slipway/pkg/keeper/internal/images"
)

// serveAdminPaths serves the keeper's own API for a cluster's admins. These paths need no slot, so they wake no
// cluster, and a tenant can read the log of a cluster that does not start.
func (p *Proxy) serveAdminPaths(w http.ResponseWriter, r *http.Request, next http.Handler) {
	path := r.URL.Path
	if !strings.HasPrefix(path, "/slipway/") {
		next.ServeHTTP(w, r)
		return
	}
	// Without the fencing lease, another host may have revoked the credential that let this caller in.
	if stateOf(r).caller.User != "" {
		if err := waitForLease(r.Context(), p.cfg.Lease); err != nil {
			writeError(w, err)
			return
		}
	}

	var err *apierrors.StatusError
	switch log := p.cfg.Logs[path]; {
	case log != nil:
		err = serveLog(w, r, log)
	case path == v1alpha1.ImagesPath:
		err = p.serveImages(w, r)
	case path == v1alpha1.SleepPath:
		err = p.serveSleep(r)
	case path == tunnel.Path:
		err = p.serveTunnel(w, r)
	default:
		next.ServeHTTP(w, r)
	}
	if err != nil {
		writeError(w, err)
	}
}

// authorizeAdmin returns nil if an admin has sent the request, with one of the given methods. The action completes
// the sentence "only a Cluster's admins may ...".
func authorizeAdmin(r *http.Request, action string, methods ...string) *apierrors.StatusError {
	groups := stateOf(r).caller.Groups
	if !slices.Contains(groups, v1alpha1.RoleAdmin.Group()) && !slices.Contains(groups, "system:masters") {
		return forbidden("only a Cluster's admins may %s", action)
	}
	if !slices.Contains(methods, r.Method) {
		return methodNotAllowed("this path accepts only " + strings.Join(methods, " and "))
	}
	return nil
}

func serveLog(w http.ResponseWriter, r *http.Request, log *logfile.Log) *apierrors.StatusError {
	if err := authorizeAdmin(r, "read its logs", http.MethodGet); err != nil {
		return err
	}
	var (
		query              = r.URL.Query()
		lines              = logfile.All
		follow             bool
		tailErr, followErr error
	)
	if query.Has("tail") {
		lines, tailErr = strconv.Atoi(query.Get("tail"))
	}
	if query.Has("follow") {
		follow, followErr = strconv.ParseBool(query.Get("follow"))
	}
	if tailErr != nil || lines < logfile.All || lines > 1<<30 || followErr != nil {
		return apierrors.NewBadRequest(
			"tail must be a number of lines, or -1 for all, and follow must be true or false")
	}

	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	flush := func() { _ = http.NewResponseController(w).Flush() }
	if log.Copy(r.Context(), w, lines, follow, flush) != nil {
		panic(http.ErrAbortHandler) // the client must not take a part of the log for the whole
	}
	return nil
}

// serveImages loads the images of an archive on a POST, and removes all loaded images on a DELETE.
func (p *Proxy) serveImages(w http.ResponseWriter, r *http.Request) *apierrors.StatusError {
	if err := authorizeAdmin(r, "load images", http.MethodPost, http.MethodDelete); err != nil {
		return err
	}
	var (
		loaded []string
		err    error
	)
	if r.Method == http.MethodPost {
		if err := keeperlink.AskForDisk(p.cfg.Host, p.cfg.Desired().ID); err != nil {
			return forbidden("%v", err)
		}
		loaded, err = p.cfg.Images.Load(r.Body, p.cfg.Desired().Limits.ImagesMB)
	} else {
		err = p.cfg.Images.Clear()
	}
	if _, ok := errors.AsType[images.BadArchiveError](err); ok {
		return apierrors.NewBadRequest(err.Error())
	}
	if err != nil {
		slog.Error("store images", "error", err)
		_, message := hosterror.Describe(hosterror.Wrap("store the images", err))
		return apistatus.New(http.StatusInternalServerError, metav1.StatusReasonInternalError, message)
	}

	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for _, name := range loaded {
		fmt.Fprintln(w, name)
	}
	return nil
}

// serveTunnel serves a forward until its credential is revoked, or the keeper drains. Its client then reconnects.
func (p *Proxy) serveTunnel(w http.ResponseWriter, r *http.Request) *apierrors.StatusError {
	if err := authorizeAdmin(r, "forward ports", http.MethodGet); err != nil {
		return err
	}
	if p.Draining() {
		w.Header().Set("Connection", "close")
		return apierrors.NewServiceUnavailable("the cluster's keeper is being replaced: try again")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(p.draining, cancel)()
	return p.cfg.Forwards.Serve(w, r.WithContext(ctx), stateOf(r).caller.User)
}

func (p *Proxy) serveSleep(r *http.Request) *apierrors.StatusError {
	if err := authorizeAdmin(r, "put it to sleep", http.MethodPost); err != nil {
		return err
	}
	deep, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("deep"), "false"))
	if err != nil {
		return apierrors.NewBadRequest("deep must be true or false")
	}
	if err := p.cfg.Lifecycle.Sleep(r.Context(), deep); err != nil {
		return apistatus.New(http.StatusConflict, metav1.StatusReasonConflict, err.Error())
	}
	return nil
}
