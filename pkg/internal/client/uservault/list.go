package uservault

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Listing says what to list.
type Listing struct {
	// Recursive lists what is in each folder, in its place.
	Recursive bool
	// Deleted lists the secrets whose current version is deleted or destroyed, instead of the others.
	Deleted bool
}

// List returns the paths in a folder, which is empty or ends in a slash, as those of its folders do.
func (c *Client) List(ctx context.Context, folder string, how Listing) ([]string, error) {
	// The server lists a deleted secret like any other, so the front filters the list.
	query := map[string][]string{"list": {"true"}, v1alpha1.DeletedParameter: {strconv.FormatBool(how.Deleted)}}
	listed, err := c.logical.ReadWithDataWithContext(ctx, v1alpha1.VaultMount+"/metadata/"+folder, query)
	if listed == nil {
		return nil, explain(err)
	}
	names, _ := listed.Data["keys"].([]any)
	var paths []string
	for _, name := range names {
		found := []string{folder + fmt.Sprint(name)}
		if how.Recursive && strings.HasSuffix(found[0], "/") {
			if found, err = c.List(ctx, found[0], how); err != nil {
				return nil, err
			}
		}
		paths = append(paths, found...)
	}
	return paths, nil
}
