package startcheck

import (
	"errors"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

const (
	restoreData = "run kubectl slipway restore with a Snapshot, or ask the operator to put the data back"
	restoreKeys = "ask the operator to put keys.json back, or create a new Cluster from a Snapshot"
	runDoctor   = "ask the operator to run slipway doctor"
)

func advise(err error, advice string) string { return err.Error() + ": " + advice }

// explanations has the more specific errors first.
var explanations = []struct {
	err     error
	state   keeperlink.State
	message string
}{
	{datastore.ErrDamaged, keeperlink.DataMissing, advise(datastore.ErrDamaged, restoreData)},
	{datastore.ErrMissing, keeperlink.DataMissing, advise(datastore.ErrMissing, restoreData)},
	{postgres.ErrMissing, keeperlink.DataMissing, advise(datastore.ErrMissing, restoreData)},
	{ErrKeysMissing, keeperlink.DataMissing, advise(ErrKeysMissing, restoreKeys)},
	{ErrKeysDamaged, keeperlink.DataMissing, advise(ErrKeysDamaged, restoreKeys)},
	{ErrStateUnreadable, keeperlink.DataMissing, advise(ErrStateUnreadable, "ask the operator to put them back")},
	{ErrNoBinary, keeperlink.Failed, advise(ErrNoBinary, runDoctor)},
	{ErrInaccessible, keeperlink.Failed, advise(ErrInaccessible, "ask the operator to read the provider's log")},
	{datastore.ErrDiskFull, keeperlink.DatastoreDown, "the host's disk is full: ask the operator to make room"},
	{datastore.ErrDiskFailed, keeperlink.DatastoreDown, "the host's disk is read-only or failing: " + runDoctor},
	{postgres.ErrFull, keeperlink.DatastoreDown, postgres.Explain(postgres.ErrFull)},
	{postgres.ErrReadOnly, keeperlink.DatastoreDown, postgres.Explain(postgres.ErrReadOnly)},
	{postgres.ErrUnavailable, keeperlink.DatastoreDown, postgres.Explain(postgres.ErrUnavailable)},
	{postgres.ErrFenced, keeperlink.DatastoreDown, postgres.Explain(postgres.ErrFenced)},
}

// Explain returns what a tenant is told of an error. It returns the zero value for an error that is not about a
// cluster's files or its datastore.
func Explain(err error) keeperlink.Fault {
	for _, known := range explanations {
		if errors.Is(err, known.err) {
			return keeperlink.Fault{State: known.state, Message: known.message}
		}
	}
	return keeperlink.Fault{}
}
