package vault

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// maxConcurrentLookups is how many entries of a folder are looked up at once.
const maxConcurrentLookups = 8

// ServeList answers an OpList that has v1alpha1.DeletedParameter, with either the deleted secrets or the others. It
// reads the whole engine regardless of the caller's paths, so it must not serve a cluster.
func (c *Client) ServeList(w http.ResponseWriter, r *http.Request, kv KVRequest, deleted bool) error {
	folder := strings.TrimSuffix(kv.Path, "/")
	if folder != "" {
		folder += "/"
	}

	names, err := c.Engine(kv.Workspace).listMatching(r.Context(), folder, deleted)
	switch {
	case err != nil:
		writeUnavailable(w)
		return fmt.Errorf("list secrets: %w", err)
	case len(names) == 0:
		WriteJSON(w, http.StatusNotFound, params{"errors": []string{}}) // as the server answers for an empty folder
	default:
		WriteJSON(w, http.StatusOK, params{"data": params{"keys": names}})
	}
	return nil
}

func (e *Engine) listMatching(ctx context.Context, folder string, deleted bool) ([]string, error) {
	names, err := e.list(ctx, e.serverPath("metadata", folder))
	if err != nil {
		return nil, err
	}

	// A lookup that finds no match blanks its own entry of names, so that the others keep their order.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentLookups)
	for i, name := range names {
		group.Go(func() error {
			matched, err := e.matches(ctx, folder+name, deleted)
			if !matched {
				names[i] = ""
			}
			return err
		})
	}
	err = group.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), err
}

// matches reports whether the secret at path, or any secret under the folder at path, has isDeleted() == deleted.
func (e *Engine) matches(ctx context.Context, path string, deleted bool) (bool, error) {
	if !strings.HasSuffix(path, "/") {
		metadata, err := e.readMetadata(ctx, path)
		return metadata.exists && metadata.isDeleted() == deleted, err
	}

	children, err := e.list(ctx, e.serverPath("metadata", path))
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
