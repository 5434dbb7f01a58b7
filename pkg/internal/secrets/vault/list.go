package vault

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// listRequests is how many names of a folder are looked up at once.
const listRequests = 8

// ServeList answers an OpList that has v1alpha1.DeletedParameter. It reads the workspace's engine with Slipway's own
// rights, so it must not serve a cluster.
func (c *Client) ServeList(w http.ResponseWriter, r *http.Request, kv KVRequest, deleted bool) error {
	folder := strings.TrimSuffix(kv.Path, "/")
	if folder != "" {
		folder += "/"
	}
	names, err := c.Engine(kv.Workspace).listMatching(r.Context(), folder, deleted)
	switch {
	case err != nil:
		Refuse(w, http.StatusServiceUnavailable, ErrUnavailable.Error())
		return fmt.Errorf("list secrets: %w", err)
	case len(names) == 0:
		Answer(w, http.StatusNotFound, map[string][]string{"errors": {}})
	default:
		Answer(w, http.StatusOK, map[string]map[string][]string{"data": {"keys": names}})
	}
	return nil
}

func (e *Engine) listMatching(ctx context.Context, folder string, deleted bool) ([]string, error) {
	all, err := e.list(ctx, e.path("metadata", folder))
	if err != nil {
		return nil, err
	}
	matched := make([]bool, len(all))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listRequests)
	for i, name := range all {
		group.Go(func() (err error) {
			matched[i], err = e.matches(ctx, folder+name, deleted)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var names []string
	for i, name := range all {
		if matched[i] {
			names = append(names, name)
		}
	}
	return names, nil
}

// matches reports whether a secret, or any under a folder, is in the state that is asked for.
func (e *Engine) matches(ctx context.Context, path string, deleted bool) (bool, error) {
	if !strings.HasSuffix(path, "/") {
		var about metadata
		found, err := e.read(ctx, e.path("metadata", path), nil, &about)
		return found && about.isDeleted() == deleted, err
	}
	children, err := e.list(ctx, e.path("metadata", path))
	if err != nil {
		return false, err
	}
	for _, child := range children {
		if matched, err := e.matches(ctx, path+child, deleted); matched || err != nil {
			return matched, err
		}
	}
	return false, nil
}

// isDeleted reports whether the current version is deleted or destroyed.
func (m metadata) isDeleted() bool {
	current := m.Versions[m.Current]
	deletion, err := time.Parse(time.RFC3339, current.Deletion)
	return current.Destroyed || (err == nil && deletion.Before(time.Now()))
}
