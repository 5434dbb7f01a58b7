package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	maxAddons = 1000
	// compressedSlack is how much larger than its quota a compressed export may be. It covers the header, and what a
	// full datastore may hold beyond its quota.
	compressedSlack = 8 << 20
)

var (
	versionPattern    = regexp.MustCompile(`^v[1-9]\d{0,3}(\.(0|[1-9]\d{0,3})){2}([-+][-+.0-9A-Za-z]{1,100})?$`)
	apiVersionPattern = regexp.MustCompile(`^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$`)
)

// RefusedError means that an import has failed because of the file. Its message is fit for the tenant.
type RefusedError struct{ message string }

func (e *RefusedError) Error() string { return e.message }

func refuse(format string, args ...any) error { return &RefusedError{fmt.Sprintf(format, args...)} }

// Importer turns exports into snapshots.
type Importer struct {
	// LogicalCluster is the workspace that gets the snapshot.
	LogicalCluster string
	// Quota is that of a new cluster in the workspace. It also bounds how much of a stream is read.
	Quota datastore.Quota
	// Versions are the k3s versions that the host can run.
	Versions []string
	// Complete validates and defaults a Cluster's spec, as kcp would. A file's settings reach k3s and the vault server
	// without ever passing through kcp.
	Complete func(context.Context, *v1alpha1.ClusterSpec) error
}

// Import reads an export from r, and writes it to w as a snapshot. It stops at the first fault. The snapshot gets a new
// cluster id, so that no cluster takes it for one of its own.
func (i Importer) Import(
	ctx context.Context, w io.Writer, key *agestream.Key, r io.Reader,
) (contents state.Contents, err error) {
	// Without this limit, a stream of empty frames would never end.
	compressed := &io.LimitedReader{R: r, N: i.Quota.Bytes + compressedSlack}
	err = agestream.Decompress(compressed, func(r io.Reader) error {
		line, entries, err := exportLayout.open(r)
		if err != nil {
			return err
		}
		file, err := decodeExportHeader(line)
		if err != nil {
			return err
		}
		if contents, err = i.contentsOf(ctx, file); err != nil {
			return err
		}
		header := Header{Contents: contents, SecretsKey: newSecretsKey(), Addons: file.Addons}
		rewrite, err := k3s.ImportFilter(ctx, file.SecretsKey, header.SecretsKey)
		if err != nil {
			return refuse("the file is invalid: %v", err)
		}
		return Write(w, key, header, filter(entries, i.entryCheck(rewrite)))
	})

	switch {
	case compressed.N == 0:
		err = i.tooLarge()
	case errors.Is(err, errOtherLayout):
		err = refuse("the file is not an export of a Snapshot")
	case errors.Is(err, errLargeField):
		err = refuse("the file is invalid: it has an entry of over %d MiB", exportLayout.maxField>>20)
	case errors.Is(err, agestream.ErrDamaged):
		err = refuse("the file is cut short or damaged, or is not an export of a Snapshot")
	case errors.Is(err, ErrNewer):
		err = refuse("cannot read the file: %v: ask the operator to upgrade", err)
	}
	return contents, err
}

func decodeExportHeader(line []byte) (header exportHeader, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields() // A later release's field could be a restriction, which must not get lost.
	if err := decoder.Decode(&header); err != nil {
		return header, refuse("the file is invalid, or from a newer release of Slipway: %.200v", err)
	}
	if len(header.Addons) > maxAddons {
		return header, refuse("the file is invalid: it lists over %d add-on objects", maxAddons)
	}
	for _, addon := range header.Addons {
		if !apiVersionPattern.MatchString(addon.APIVersion) {
			return header, refuse("the file is invalid: an add-on has the apiVersion %.100q", addon.APIVersion)
		}
	}
	return header, nil
}

// contentsOf checks what a file says of its cluster.
func (i Importer) contentsOf(ctx context.Context, file exportHeader) (state.Contents, error) {
	if !versionPattern.MatchString(file.Version) {
		return state.Contents{}, refuse("the file is invalid: %.100q is not a version of k3s", file.Version)
	}
	if !slices.ContainsFunc(i.Versions, func(v string) bool { return k3s.CheckUpgrade(file.Version, v) == nil }) {
		return state.Contents{}, refuse("the file needs k3s %s, and this installation has only %s: "+
			"ask the operator to add that version", file.Version, strings.Join(i.Versions, ", "))
	}

	spec := v1alpha1.ClusterSpec{Networking: file.Networking}
	if a := file.Access; a != nil {
		spec.Secrets, spec.APIServer = a.Secrets, a.APIServer
		spec.AdminAccess, spec.NodeAccess = a.AdminAccess, a.NodeAccess
		spec.Secrets.Access = "" // whoever wrote the file has no say over this workspace's Vault
	}
	if err := i.Complete(ctx, &spec); err != nil {
		return state.Contents{}, refuse("the file has settings that no Cluster can have: %.500v", err)
	}

	// Another installation's clock may be ahead, and a status cannot hold every time.
	taken := file.Taken.UTC()
	if now := time.Now().UTC(); taken.After(now) || taken.Unix() <= 0 {
		taken = now
	}
	n := spec.Networking
	return state.Contents{
		LogicalCluster: i.LogicalCluster,
		Cluster:        state.NewID(),
		Taken:          taken,
		Version:        file.Version,
		Network:        state.Network{PodCIDR: n.PodCIDR, ServiceCIDR: n.ServiceCIDR, DNSDomain: n.DNSDomain},
		CNI:            n.CNI,
		Access:         spec.EffectiveAccess(nil),
	}, nil
}

// entryCheck adds the checks of all entries together to rewrite, which checks each.
func (i Importer) entryCheck(rewrite func(*datastore.Entry) (bool, error)) func(*datastore.Entry) (bool, error) {
	usage, seen := datastore.Usage{Quota: i.Quota}, sets.New[[sha256.Size]byte]()
	return func(e *datastore.Entry) (bool, error) {
		// An entry that is dropped counts too, so the quota bounds all that is decompressed.
		if usage.Bytes += e.Size(); usage.FarOver() {
			return false, i.tooLarge()
		}
		sum := sha256.Sum256([]byte(e.Key))
		if seen.Has(sum) {
			return false, refuse("the file is invalid: it has the entry %.200q twice", e.Key)
		}
		seen.Insert(sum)
		keep, err := rewrite(e)
		if err != nil {
			return false, refuse("the file is invalid: %v", err)
		}
		return keep, nil
	}
}

func (i Importer) tooLarge() error {
	return refuse("the file's objects do not fit in a cluster, as %s", i.Quota.Reason)
}
