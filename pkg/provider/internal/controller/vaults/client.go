package vaults

import (
	"context"
	"io"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultquota"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

// serverClient is what the provider asks of a vault server. Its implementations have to be comparable.
type serverClient interface {
	Health(ctx context.Context) (serverID string, err error)
	Prepare(ctx context.Context) error
	Renew(ctx context.Context) error

	EnsureWorkspace(ctx context.Context, w vault.Workspace) error
	HasWorkspace(ctx context.Context, w vault.Workspace) (bool, error)
	DestroyWorkspace(ctx context.Context, dir state.Dir, record *state.Workspace) error
	// Usage returns a workspace's usage, which it first measures if that is due.
	Usage(ctx context.Context, dir state.Dir, w vault.Workspace) (vault.Usage, error)
	// Export writes a snapshot of a workspace's secrets, and counts them.
	Export(ctx context.Context, w io.Writer, key *agestream.Key, workspace string) (state.Contents, int, error)
	// Import adds a snapshot's secrets to a workspace, except for the paths that exist there.
	Import(ctx context.Context, r io.Reader, key *agestream.Key, workspace string) (added, skipped int, err error)

	EnsureLogin(ctx context.Context, login vault.Login, keys *state.Keys) error
	RevokeTokens(ctx context.Context, id state.ID) error
	RemoveLogin(ctx context.Context, id state.ID) error
}

// httpClient is the serverClient of a real server.
type httpClient struct{ *vault.Client }

func (c httpClient) Usage(ctx context.Context, dir state.Dir, w vault.Workspace) (vault.Usage, error) {
	return vaultquota.Usage(ctx, dir, c.Client, w)
}

func (c httpClient) Export(
	ctx context.Context, w io.Writer, key *agestream.Key, workspace string,
) (state.Contents, int, error) {
	return snapshot.TakeVault(ctx, w, key, c.Client, workspace)
}

func (c httpClient) Import(ctx context.Context, r io.Reader, key *agestream.Key, workspace string) (int, int, error) {
	return snapshot.LoadVault(ctx, r, key, c.Client, workspace)
}

// publishedClient returns a function that returns the client of the server that was last published in the state folder.
func publishedClient(dir state.Dir) func() (serverClient, error) {
	published := vault.NewCached(dir)
	return func() (serverClient, error) {
		client, err := published.Get()
		return httpClient{client}, err
	}
}
