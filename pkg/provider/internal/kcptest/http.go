package kcptest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
)

var requestInfo = request.RequestInfoFactory{
	APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api"),
}

// RoundTrip implements http.RoundTripper.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	_, path, _ := strings.Cut(r.URL.Path, "/clusters/")
	workspace, path, _ := strings.Cut(path, "/")
	inner := r.Clone(r.Context())
	inner.URL.Path = "/" + path
	info, err := requestInfo.NewRequestInfo(inner)
	if err != nil {
		return nil, err
	}
	req := Request{RequestInfo: info, Workspace: workspace, Context: r.Context()}
	if r.Body != nil {
		req.Body, _ = io.ReadAll(r.Body)
	}
	s.mu.Lock()
	intercept := s.interceptor
	s.mu.Unlock()
	if intercept != nil {
		err = intercept(req)
	}
	if r.Context().Err() != nil {
		return nil, r.Context().Err()
	}

	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	if err == nil && req.Verb == "watch" {
		response.Body = s.watch(r.Context(), req, r.URL.Query())
		return response, nil
	}
	var result any
	if err == nil {
		result, err = s.serve(req, r.URL.Query())
	}
	if err != nil {
		status := cmp.Or(asStatusError(err), apierrors.NewInternalError(err)).Status()
		status.APIVersion, status.Kind = "v1", "Status"
		result, response.StatusCode = status, int(status.Code)
	}
	encoded, err := json.Marshal(result)
	response.Body = io.NopCloser(bytes.NewReader(encoded))
	return response, err
}

func asStatusError(err error) *apierrors.StatusError {
	status, _ := errors.AsType[*apierrors.StatusError](err)
	return status
}

// watch streams the changes after the query's resource version, until ctx ends or the stream is closed.
func (s *Server) watch(ctx context.Context, req Request, query url.Values) io.ReadCloser {
	reader, writer := io.Pipe()
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { writer.Close() })
	next, _ := strconv.Atoi(query.Get("resourceVersion"))
	go func() {
		for encoder := json.NewEncoder(writer); ctx.Err() == nil; {
			s.mu.Lock()
			changes, changed := s.history[next:], s.changed
			s.mu.Unlock()
			next += len(changes)
			for _, c := range changes {
				if !req.selects(c.key, c.object, query) {
					continue
				}
				if err := encoder.Encode(map[string]any{"type": c.eventType, "object": c.object}); err != nil {
					return // The watch has been closed.
				}
			}
			select {
			case <-ctx.Done():
			case <-changed:
			}
		}
	}()
	return stream{reader, cancel}
}

type stream struct {
	io.Reader
	cancel context.CancelFunc
}

func (s stream) Close() error {
	s.cancel()
	return nil
}
