package snapshot

import (
	"context"
	"crypto/rand"
	"io"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// exportLayout has tight limits, because an export that is read is a tenant's input. A datastore takes no write of over
// 2 MiB.
var exportLayout = layout{firstLine: "slipway export %d\n", format: 1, maxHeader: 512 << 10, maxField: 3 << 20}

// exportHeader describes an export. It is not a Header, so that nothing that is added to a snapshot leaves the host by
// accident, and a file cannot claim a cluster's id or keys.
type exportHeader struct {
	Taken      time.Time           `json:"taken"`
	Version    string              `json:"version"`
	Networking v1alpha1.Networking `json:"networking"`
	Access     *v1alpha1.Access    `json:"access,omitempty"`
	// SecretsKey encrypts the Secrets in this export, and nothing else.
	SecretsKey []byte         `json:"secretsKey"`
	Addons     []baseline.Ref `json:"addons,omitempty"`
}

// Export writes the export of a cluster's snapshot. It holds what a clone would get, so none of the cluster's keys or
// tokens. access is what its clones inherit.
func Export(ctx context.Context, w io.Writer, r io.Reader, key *agestream.Key, access *v1alpha1.Access) error {
	return Read(r, key, func(source Header, entries Entries) error {
		header := exportHeader{
			Taken: source.Taken, Version: source.Version, Networking: source.Networking(), Access: access,
			SecretsKey: newSecretsKey(), Addons: source.Addons,
		}
		rewrite, err := k3s.CloneFilter(ctx, source.SecretsKey, header.SecretsKey)
		if err != nil {
			return err
		}
		portable := filter(entries, func(e *datastore.Entry) (bool, error) {
			if !k3s.IsPortableKey(e.Key) {
				return false, nil
			}
			return rewrite(e)
		})
		return agestream.Compress(w, func(w io.Writer) error { return exportLayout.write(w, header, portable) })
	})
}

func newSecretsKey() []byte {
	key := make([]byte, state.SecretsKeySize)
	rand.Read(key)
	return key
}

// filter returns the entries that rewrite keeps, as it leaves them.
func filter(entries Entries, rewrite func(*datastore.Entry) (keep bool, _ error)) Entries {
	return func(each func(datastore.Entry) error) error {
		return entries(func(e datastore.Entry) error {
			if keep, err := rewrite(&e); !keep || err != nil {
				return err
			}
			return each(e)
		})
	}
}
