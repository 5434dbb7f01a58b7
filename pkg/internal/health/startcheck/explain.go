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

// explanation is the state and the message that a tenant is shown for an error.
type explanation struct {
	err     error
	state   keeperlink.State
	message string
}

func withAdvice(err error, state keeperlink.State, advice string) explanation {
	return explanation{err, state, err.Error() + ": " + advice}
}

func postgresDown(err error) explanation {
	return explanation{err, keeperlink.DatastoreUnavailable, postgres.TenantMessage(err)}
}

// explanations has the more specific errors first.
var explanations = []explanation{
	withAdvice(datastore.ErrDamaged, keeperlink.DataMissing, restoreData),
	withAdvice(datastore.ErrMissing, keeperlink.DataMissing, restoreData),
	{postgres.ErrMissing, keeperlink.DataMissing, datastore.ErrMissing.Error() + ": " + restoreData},
	withAdvice(ErrKeysMissing, keeperlink.DataMissing, restoreKeys),
	withAdvice(ErrKeysDamaged, keeperlink.DataMissing, restoreKeys),
	withAdvice(ErrStateUnreadable, keeperlink.DataMissing, "ask the operator to put them back"),
	withAdvice(ErrNoBinary, keeperlink.Failed, runDoctor),
	withAdvice(ErrInaccessible, keeperlink.Failed, "ask the operator to read the provider's log"),
	{datastore.ErrDiskFull, keeperlink.DatastoreUnavailable, "the host's disk is full: ask the operator to make room"},
	{datastore.ErrDiskFailed, keeperlink.DatastoreUnavailable, "the host's disk is read-only or failing: " + runDoctor},
	postgresDown(postgres.ErrFull),
	postgresDown(postgres.ErrReadOnly),
	postgresDown(postgres.ErrUnavailable),
	postgresDown(postgres.ErrFenced),
}

// Explain returns the fault that a tenant is shown for an error. It returns the zero value for an error that is not
// about a cluster's files or its datastore.
func Explain(err error) keeperlink.Fault {
	for _, known := range explanations {
		if errors.Is(err, known.err) {
			return keeperlink.Fault{State: known.state, Message: known.message}
		}
	}
	return keeperlink.Fault{}
}
