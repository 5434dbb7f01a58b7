package uservault

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
)

// ListOptions selects what List returns.
type ListOptions struct {
	// Recursive replaces each folder with the secrets under it.
	Recursive bool
	// Deleted selects the secrets whose current version is deleted or destroyed, instead of the readable ones.
	Deleted bool
}

// List returns the paths in a folder. The path of a folder ends in a slash, except that the root's is empty.
func (c *Client) List(ctx context.Context, folder string, options ListOptions) ([]string, error) {
	// The server lists a deleted secret like any other, so the front filters the list.
	query := map[string][]string{"list": {"true"}, v1alpha1.DeletedParameter: {strconv.FormatBool(options.Deleted)}}
	listed, err := c.logical.ReadWithDataWithContext(ctx, v1alpha1.VaultMount+"/metadata/"+folder, query)
	if listed == nil {
		return nil, convertError(err)
	}

	names, _ := listed.Data["keys"].([]any)
	var paths []string
	for _, name := range names {
		found := []string{folder + fmt.Sprint(name)}
		if options.Recursive && strings.HasSuffix(found[0], "/") {
			if found, err = c.List(ctx, found[0], options); err != nil {
				return nil, err
			}
		}
		paths = append(paths, found...)
	}
	return paths, nil
}
