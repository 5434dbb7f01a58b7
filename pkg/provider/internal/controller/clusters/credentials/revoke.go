package credentials

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// A revocation makes no request to kcp, and waits for nothing that does. It is the first phase of a reconciliation, it
// interrupts one that is under way, and it runs even while the workspace is using all of its workers.

// validUIDs returns the UIDs of the Credentials that are neither deleted nor expired.
func validUIDs(credentials []*v1alpha1.Credential) sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, c := range credentials {
		if c.DeletionTimestamp == nil && time.Now().Before(expiresAt(c)) {
			uids.Insert(c.UID)
		}
	}
	return uids
}

// Revoke removes from the record each certificate that has no valid Credential, or that a Policy does not allow. It
// does not replicate the record: a Credential's finalizer does that before it lets the object go.
func Revoke(ctx context.Context, s *scope.Scope) error {
	allowed := slices.DeleteFunc(slices.Clone(s.Credentials), func(c *v1alpha1.Credential) bool {
		return s.Limits.CheckCredential(c.Spec.TTL.Duration) != nil ||
			s.Host.AccessCutoff.Revokes(c.CreationTimestamp.Time)
	})
	next, valid := *s.Record, validUIDs(allowed)

	backupFile := s.Dir().UnconfirmedCredentialsFile()
	fromBackup, backupErr := state.Read[state.UnconfirmedCredentials](backupFile)
	hasBackupFile := !errors.Is(backupErr, os.ErrNotExist)
	next.CredentialCertificates = slices.Clone(next.CredentialCertificates)
	switch {
	case backupErr == nil:
		next.CredentialCertificates = appendConfirmed(next.CredentialCertificates, *fromBackup, allowed)
	case hasBackupFile: // a revocation must not wait for this file
		slog.Error("read a backup's certificates, so their Credentials get new ones", "error", backupErr)
	}
	next.CredentialCertificates = slices.DeleteFunc(
		next.CredentialCertificates,
		func(c state.Credential) bool { return !valid.Has(types.UID(c.Series)) },
	)

	if limit, _ := s.Limits.CredentialLifetime(); limit > 0 {
		next.AdminCertificates = slices.Clone(next.AdminCertificates)
		for i, c := range next.AdminCertificates {
			if end := c.Issued.Add(limit); c.Expires.After(end) {
				next.AdminCertificates[i].Expires = end
			}
		}
	}
	if err := s.SaveLocal(ctx, &next); err != nil || !hasBackupFile {
		return err
	}
	return os.Remove(backupFile)
}

// appendConfirmed adds the certificates from a backup that kcp still shows, and that have not been replaced.
func appendConfirmed(issued, fromBackup []state.Credential, inKCP []*v1alpha1.Credential) []state.Credential {
	for _, entry := range fromBackup {
		replaced := slices.ContainsFunc(
			issued,
			func(other state.Credential) bool { return other.Series == entry.Series },
		)
		// The UID is not enough: deleting a Credential's Secret revokes its certificate, and it then shows another.
		shown := slices.ContainsFunc(inKCP, func(c *v1alpha1.Credential) bool {
			return string(c.UID) == entry.Series && c.Status.Certificate == entry.Certificate
		})
		if shown && !replaced {
			issued = append(issued, entry)
		}
	}
	return issued
}

// Interrupter cancels a reconciliation when one of its Credentials is deleted, so that the next one revokes that at
// once.
type Interrupter struct {
	Cache *kcpwatch.Cache
	// running has an interruptible for each key that is being reconciled.
	running sync.Map
}

type interruptible struct {
	valid  sets.Set[types.UID]
	cancel context.CancelFunc
}

// Watch returns the context for a reconciliation. The caller calls done when that has ended.
func (i *Interrupter) Watch(ctx context.Context, s *scope.Scope) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	i.running.Store(s.Key, interruptible{validUIDs(s.Credentials), cancel})
	i.Check(s.Key) // for a deletion since the scope was read from the cache
	return ctx, func() {
		i.running.Delete(s.Key)
		cancel()
	}
}

// Check cancels the key's reconciliation if one of the Credentials that were valid at its start no longer is. It has to
// be called for each change under a key.
func (i *Interrupter) Check(key kcpwatch.Key) {
	found, _ := i.running.Load(key)
	if running, _ := found.(interruptible); running.valid.Len() > 0 {
		if _, now, _ := i.Cache.Cluster(key); !validUIDs(now).IsSuperset(running.valid) {
			running.cancel()
		}
	}
}
