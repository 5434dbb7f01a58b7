package uservault

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/apis/v1alpha1"
)

// listRequests is how many secrets List asks about at once.
const listRequests = 8

// Listing says what to list.
type Listing struct {
	// Recursive lists what is in each folder, in its place.
	Recursive bool
	// Deleted lists the secrets whose current version is deleted or destroyed, instead of the others.
	Deleted bool
}

// List returns the paths in a folder, which is empty or ends in a slash, as those of its folders do.
func (c *Client) List(ctx context.Context, folder string, how Listing) ([]string, error) {
	all, err := c.listAll(ctx, folder, how.Recursive)
	if err != nil {
		return nil, err
	}
	// The server lists a deleted secret like any other.
	matched := make([]bool, len(all))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listRequests)
	for i, path := range all {
		group.Go(func() (err error) {
			matched[i], err = c.matches(ctx, path, how.Deleted)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var paths []string
	for i, path := range all {
		if matched[i] {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// matches reports whether a secret, or any under a folder, is in the state that is asked for.
func (c *Client) matches(ctx context.Context, path string, deleted bool) (bool, error) {
	if !strings.HasSuffix(path, "/") {
		versions, err := c.Versions(ctx, path)
		if errors.Is(err, ErrNotFound) { // it has just been destroyed
			return false, nil
		}
		return (Current(versions).State != Readable) == deleted, err
	}
	children, err := c.listAll(ctx, path, false)
	if err != nil {
		return false, err
	}
	for _, child := range children {
		if matched, err := c.matches(ctx, child, deleted); matched || err != nil {
			return matched, err
		}
	}
	return false, nil
}

func (c *Client) listAll(ctx context.Context, folder string, recursive bool) ([]string, error) {
	listed, err := c.logical.ListWithContext(ctx, v1alpha1.VaultMount+"/metadata/"+folder)
	if listed == nil {
		return nil, explain(err)
	}
	names, _ := listed.Data["keys"].([]any)
	var paths []string
	for _, name := range names {
		found := []string{folder + fmt.Sprint(name)}
		if recursive && strings.HasSuffix(found[0], "/") {
			if found, err = c.listAll(ctx, found[0], true); err != nil {
				return nil, err
			}
		}
		paths = append(paths, found...)
	}
	return paths, nil
}
