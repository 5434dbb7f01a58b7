package clusters

import (
	"errors"
	"log/slog"
	"os"
	"slices"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// confirmCredentials returns issued with those of a restored cluster's certificates that kcp still shows. The caller calls
// saved once that list is on the disk.
func confirmCredentials(
	dir state.ClusterDir, issued []state.Credential, inKCP []*v1alpha1.Credential,
) (_ []state.Credential, saved func() error) {
	file := dir.UnconfirmedCredentialsFile()
	saved = func() error { return os.Remove(file) }
	unconfirmed, err := state.Read[state.UnconfirmedCredentials](file)
	if errors.Is(err, os.ErrNotExist) {
		return issued, func() error { return nil }
	}
	if err != nil { // a revocation must not wait for this file
		slog.Error("read a backup's certificates, so their Credentials get new ones", "error", err)
		return issued, saved
	}
	issued = slices.Clone(issued)
	for _, entry := range *unconfirmed {
		replaced := slices.ContainsFunc(issued, func(other state.Credential) bool { return other.Series == entry.Series })
		// The UID is not enough: deleting a Credential's Secret revokes its certificate, and it then shows another.
		shown := slices.ContainsFunc(inKCP, func(c *v1alpha1.Credential) bool {
			return string(c.UID) == entry.Series && c.Status.Certificate == entry.Certificate
		})
		if shown && !replaced {
			issued = append(issued, entry)
		}
	}
	return issued, saved
}
