package credentials

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/store"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

// Holders returns the function that lists what counts toward maxCredentials: the Credentials and JoinTokens in the
// records of this host's clusters.
func Holders(clusters *store.Store) policies.Holders {
	return func(in logicalcluster.Name) map[string]policies.Holder {
		holders := map[string]policies.Holder{}
		for _, footprint := range clusters.Footprints(in) {
			for _, name := range footprint.Credentials {
				holders[name] = policies.Holder{LogicalCluster: footprint.Workspace}
			}
		}
		return holders
	}
}

// reserve reserves room for one more credential, by its name in store.Footprint. The caller calls done once the record
// has been saved. After one refusal, the reconciliation's other credentials are refused without another count.
func reserve(ctx context.Context, s *scope.Scope, name string) (done func(), err error) {
	if s.CredentialLimitErr != nil {
		return func() {}, s.CredentialLimitErr
	}
	done, err = s.Host.Policies.Reserve(ctx, policies.Credentials, s.Key, name)
	if policies.IsRefusal(err) {
		s.CredentialLimitErr = policies.WithOutcome(err, "delete a Credential or a JoinToken to make room")
		return done, s.CredentialLimitErr
	}
	return done, err
}
