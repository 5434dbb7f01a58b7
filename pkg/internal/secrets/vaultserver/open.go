package vaultserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"

	"github.com/openbao/openbao/api/v2"
	"golang.org/x/sys/unix"

	configfiles "slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

// hostLogin names Slipway's own policy and role. The policy covers its own name, so that a later
// release can bring it up to date with no root token.
const hostLogin = "slipway-host"

// ErrStarting means that nothing is amiss but that the server does not serve yet.
var ErrStarting = errors.New("the vault server is starting")

// Open takes a running server as far as it can go: initialised, unsealed, with no root token, and
// published in the host's state. It can be killed at any step, and run again.
func (s *Server) Open(ctx context.Context) error {
	current, err := s.load()
	if err != nil {
		return err
	}
	server := state.VaultServer{URL: current.url(), CA: current.CA.Cert, KeyFile: current.KeyFile}
	client, err := vault.New(server)
	if err != nil {
		return err
	}
	defer client.Close()
	seal, err := client.Anonymous().Sys().SealStatusWithContext(ctx)
	s.mu.Lock()
	if err == nil {
		s.ended = nil
	}
	ended := s.ended
	s.mu.Unlock()
	switch {
	case err != nil && len(ended) > 1:
		return ended[len(ended)-1]
	case err != nil:
		return fmt.Errorf("%w: %w", ErrStarting, vault.Brief(err))
	case !seal.Initialized:
		if current, err = s.initialise(ctx, client.Anonymous(), current); err != nil {
			return err
		}
	case s.stillborn(current):
		if pid, _, _ := proclock.Holder(s.dir.LockFile(state.RoleVault)); pid > 0 {
			_ = unix.Kill(pid, unix.SIGKILL) // the next start removes the storage
		}
		return ErrStarting
	}
	if seal.Sealed {
		if err := unseal(ctx, client.Anonymous(), current.KeyFile); err != nil {
			return err
		}
	}
	if leader, err := client.Anonymous().Sys().LeaderWithContext(ctx); err != nil || !leader.IsSelf {
		return ErrStarting
	}
	if current.Setup != nil {
		if current, err = s.narrow(ctx, client.With(current.Setup.RootToken), current); err != nil {
			return fmt.Errorf("give Slipway its own login in the vault server: %w", vault.Brief(err))
		}
	}
	server.AppRole = current.AppRole
	if server.AppRole.RoleID == "" {
		return fmt.Errorf("%s holds no login for this storage: put back the one that belongs to it", s.path("server.json"))
	}
	return vault.Publish(s.dir, server)
}

func (s *Server) initialise(ctx context.Context, client *api.Client, before *settings) (*settings, error) {
	s.settingUp.Lock()
	defer s.settingUp.Unlock()
	if err := s.checkFirst(before); err != nil {
		return nil, err
	}
	keyFile := before.KeyFile
	if err := unix.Access(filepath.Dir(keyFile), unix.W_OK); err != nil {
		return nil, fmt.Errorf("cannot write the unseal key in %s (%w): give another --vault-key-file", filepath.Dir(keyFile), err)
	}
	if _, err := s.update(func(c *settings) error { c.Setup, c.AppRole = &setup{}, state.AppRole{}; return nil }); err != nil {
		return nil, err
	}
	made, err := client.Sys().InitWithContext(ctx, &api.InitRequest{SecretShares: 1, SecretThreshold: 1})
	if err != nil {
		return nil, fmt.Errorf("initialise the vault server: %w", vault.Brief(err))
	}
	// The key last: with it, there is all that is needed to go on.
	current, err := s.update(func(c *settings) error { c.Setup = &setup{made.RootToken}; return nil })
	if err != nil {
		return nil, err
	}
	slog.Info("initialised the vault server", "unsealKey", keyFile)
	return current, atomicfile.Write(keyFile, []byte(made.KeysB64[0]+"\n"))
}

// stillborn reports whether a first start was killed before the key was saved. Nothing is in the storage
// then, and nothing could open it.
func (s *Server) stillborn(current *settings) bool {
	return current.Setup != nil && s.checkFirst(current) == nil
}

// removeStillborn may be called only while the server does not run.
func (s *Server) removeStillborn() error {
	s.settingUp.Lock()
	defer s.settingUp.Unlock()
	if current, err := s.load(); err != nil || !s.stillborn(current) {
		return err
	}
	return os.RemoveAll(s.path("data"))
}

func readKey(keyFile string) (string, error) {
	key, err := vault.ReadSecretFile(keyFile)
	if err != nil {
		return "", fmt.Errorf("the vault server cannot be unsealed: %w: put its key back, or name it in --vault-key-file", err)
	}
	return key, nil
}

func unseal(ctx context.Context, client *api.Client, keyFile string) error {
	key, err := readKey(keyFile)
	if err != nil {
		return err
	}
	if _, err := client.Sys().UnsealWithContext(ctx, key); err != nil {
		return fmt.Errorf("%s does not unseal the vault server: %w", keyFile, vault.Brief(err))
	}
	return nil
}

// narrow trades the root token for an AppRole.
func (s *Server) narrow(ctx context.Context, root *api.Client, current *settings) (*settings, error) {
	if current.AppRole.RoleID == "" {
		login, err := makeLogin(ctx, root)
		if err != nil {
			return nil, err
		}
		if _, err := s.update(func(c *settings) error { c.AppRole = login; return nil }); err != nil {
			return nil, err
		}
	}
	if err := root.Auth().Token().RevokeSelfWithContext(ctx, ""); err != nil && vault.Status(err) != http.StatusForbidden {
		return nil, err
	}
	return s.update(func(c *settings) error { c.Setup = nil; return nil })
}

func makeLogin(ctx context.Context, root *api.Client) (login state.AppRole, err error) {
	const role = "auth/approle/role/" + hostLogin
	policy, err := configfiles.FS.ReadFile("vault/policy.hcl")
	if err != nil {
		return login, err
	}
	if err := errors.Join(
		root.Sys().PutPolicyWithContext(ctx, hostLogin, string(policy)),
		vault.UnlessMounted(root.Sys().EnableAuthWithOptionsWithContext(ctx, "approle", &api.EnableAuthOptions{Type: "approle"})),
	); err != nil {
		return login, err
	}
	if _, err := vault.Write(ctx, root, role, struct {
		Policies string `json:"token_policies"`
		TTL      string `json:"token_ttl"`
	}{hostLogin, "1h"}); err != nil {
		return login, err
	}
	id, idErr := root.Logical().ReadWithContext(ctx, role+"/role-id")
	secret, secretErr := vault.Write(ctx, root, role+"/secret-id", struct{}{})
	if id == nil || secret == nil {
		return login, errors.Join(errors.New("the role has no id"), idErr, secretErr)
	}
	return state.AppRole{RoleID: fmt.Sprint(id.Data["role_id"]), SecretID: fmt.Sprint(secret.Data["secret_id"])}, nil
}
