package proxy

import (
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

func TestAdminPaths(t *testing.T) {
	const log = v1alpha1.AuditLogPath
	master := keeperlink.Caller{User: "root", Groups: []string{"system:masters"}}
	for _, tc := range []struct {
		name           string
		caller         keeperlink.Caller
		method, target string
		sleepErr       error
		wantCode       int
		wantBody       string
	}{
		{"a whole log", admin, "GET", log, nil, 200, "^first\nsecond\n$"},
		{"a log's tail", master, "GET", log + "?tail=1", nil, 200, "^second\n$"},
		{"a bad tail", admin, "GET", log + "?tail=-2", nil, 400, "tail must be"},
		{"a bad follow", admin, "GET", log + "?follow=maybe", nil, 400, "follow must be"},
		{"a write to a log", admin, "POST", log, nil, 405, "only GET"},
		{"a user reads a log", user, "GET", log, nil, 403, "admins may read its logs"},
		{"sleep", admin, "POST", v1alpha1.SleepPath, nil, 200, "^$"},
		{"sleep that fails", admin, "POST", v1alpha1.SleepPath, errors.New("not now"), 409, "not now"},
		{"sleep by GET", admin, "GET", v1alpha1.SleepPath, nil, 405, "only POST"},
		{"a user asks for sleep", user, "POST", v1alpha1.SleepPath, nil, 403, "admins may put it to sleep"},
		{"an empty archive", admin, "POST", v1alpha1.ImagesPath, nil, 400, "BadRequest"},
		{"images are removed", admin, "DELETE", v1alpha1.ImagesPath, nil, 200, "^$"},
		{"images by GET", admin, "GET", v1alpha1.ImagesPath, nil, 405, "only POST and DELETE"},
		{"a user loads images", user, "POST", v1alpha1.ImagesPath, nil, 403, "admins may load images"},
		{"a user forwards", user, "GET", tunnel.Path, nil, 403, "admins may forward ports"},
		{"a forward with no upgrade", admin, "GET", tunnel.Path, nil, 400, "needs an HTTP/1.1 upgrade"},
		{"another path needs a slot", admin, "GET", "/slipway/other", nil, 503, "no slot"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := newFixture(t)
			f.lifecycle.sleepErr = tc.sleepErr
			f.lifecycle.route.Set(upstream.Route{Refusal: apierrors.NewServiceUnavailable("no slot")})
			response := serve(f.proxy.AuthProxy, withCaller(newRequest(tc.method, tc.target), tc.caller))
			require.Equal(t, tc.wantCode, response.Code)
			require.Regexp(t, tc.wantBody, response.Body.String())
			require.Equal(t, tc.wantCode == http.StatusServiceUnavailable, f.activity.LastUse().By != "")
		})
	}
}
