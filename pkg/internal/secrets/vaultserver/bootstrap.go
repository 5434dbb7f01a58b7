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

// hostRoleName is the name of Slipway's own AppRole, and of its policy. That policy allows writing itself, so that a
// later release can update it without a root token.
const hostRoleName = "slipway-host"

// ErrStarting means that the server does not serve yet, and that no fault is known.
var ErrStarting = errors.New("the vault server is starting")

// Open initializes and unseals a running server, replaces its root token by an AppRole, and publishes the server
// in the host's state. It can be killed at any step, and run again.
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

	anonymous := client.WithToken("")
	seal, err := anonymous.Sys().SealStatusWithContext(ctx)
	if err != nil {
		return s.explainNoAnswer(err)
	}
	s.resetExits()

	if seal.Initialized && s.isSetupAbandoned(current) {
		if pid, _, _ := proclock.Holder(s.dir.LockFile(state.RoleVault)); pid > 0 {
			_ = unix.Kill(pid, unix.SIGKILL) // the next start removes the storage
		}
		return ErrStarting
	}
	if !seal.Initialized {
		if current, err = s.initialize(ctx, anonymous, current); err != nil {
			return err
		}
	}
	if seal.Sealed {
		if err := unseal(ctx, anonymous, current.KeyFile); err != nil {
			return err
		}
	}
	if leader, err := anonymous.Sys().LeaderWithContext(ctx); err != nil || !leader.IsSelf {
		return ErrStarting
	}

	if current.Setup != nil {
		if current, err = s.replaceRootToken(ctx, client.WithToken(current.Setup.RootToken), current); err != nil {
			return fmt.Errorf("give Slipway its own login in the vault server: %w", vault.OneLineError(err))
		}
	}
	server.AppRole = current.AppRole
	if server.AppRole.RoleID == "" {
		return fmt.Errorf("%s holds no login for this storage: put back the one that belongs to it",
			s.path("server.json"))
	}
	return vault.Publish(s.dir, server)
}

func (s *Server) initialize(ctx context.Context, client *api.Client, before *settings) (*settings, error) {
	s.setupMu.Lock()
	defer s.setupMu.Unlock()
	if err := s.checkNeverUsed(before); err != nil {
		return nil, err
	}
	keyFile := before.KeyFile
	if err := unix.Access(filepath.Dir(keyFile), unix.W_OK); err != nil {
		return nil, fmt.Errorf("cannot write the unseal key in %s (%w): give another --vault-key-file",
			filepath.Dir(keyFile), err)
	}

	_, err := s.update(func(c *settings) error {
		c.Setup = &setup{}
		c.AppRole = state.AppRole{}
		return nil
	})
	if err != nil {
		return nil, err
	}
	initialized, err := client.Sys().InitWithContext(ctx, &api.InitRequest{SecretShares: 1, SecretThreshold: 1})
	if err != nil {
		return nil, fmt.Errorf("initialize the vault server: %w", vault.OneLineError(err))
	}
	// The unseal key is saved last. So if it exists, everything that the next step needs has been saved too.
	current, err := s.update(func(c *settings) error { c.Setup = &setup{initialized.RootToken}; return nil })
	if err != nil {
		return nil, err
	}
	slog.Info("initialized the vault server", "unsealKey", keyFile)
	return current, atomicfile.Write(keyFile, []byte(initialized.KeysB64[0]+"\n"))
}

// isSetupAbandoned reports whether a first start was killed before it saved the unseal key. The storage is
// then empty, and can never be opened.
func (s *Server) isSetupAbandoned(current *settings) bool {
	return current.Setup != nil && s.checkNeverUsed(current) == nil
}

// removeAbandonedStorage removes the storage if isSetupAbandoned is true. The server must not be running.
func (s *Server) removeAbandonedStorage() error {
	s.setupMu.Lock()
	defer s.setupMu.Unlock()
	if current, err := s.load(); err != nil || !s.isSetupAbandoned(current) {
		return err
	}
	return os.RemoveAll(s.path("data"))
}

func readKey(keyFile string) (string, error) {
	key, err := vault.ReadSecretFile(keyFile)
	if err != nil {
		return "", fmt.Errorf("the vault server cannot be unsealed: %w: "+
			"put its key back, or name it in --vault-key-file", err)
	}
	return key, nil
}

func unseal(ctx context.Context, client *api.Client, keyFile string) error {
	key, err := readKey(keyFile)
	if err != nil {
		return err
	}
	if _, err := client.Sys().UnsealWithContext(ctx, key); err != nil {
		return fmt.Errorf("%s does not unseal the vault server: %w", keyFile, vault.OneLineError(err))
	}
	return nil
}

// replaceRootToken creates an AppRole, and then revokes the root token.
func (s *Server) replaceRootToken(ctx context.Context, root *api.Client, current *settings) (*settings, error) {
	if current.AppRole.RoleID == "" {
		login, err := createAppRole(ctx, root)
		if err != nil {
			return nil, err
		}
		if _, err := s.update(func(c *settings) error { c.AppRole = login; return nil }); err != nil {
			return nil, err
		}
	}
	// A 403 means that an earlier run has revoked the token.
	err := root.Auth().Token().RevokeSelfWithContext(ctx, "")
	if err != nil && vault.StatusCode(err) != http.StatusForbidden {
		return nil, err
	}
	return s.update(func(c *settings) error { c.Setup = nil; return nil })
}

func createAppRole(ctx context.Context, root *api.Client) (login state.AppRole, err error) {
	const role = "auth/approle/role/" + hostRoleName
	policy, err := configfiles.FS.ReadFile("vault/policy.hcl")
	if err != nil {
		return login, err
	}
	approle := &api.EnableAuthOptions{Type: "approle"}
	if err := errors.Join(
		root.Sys().PutPolicyWithContext(ctx, hostRoleName, string(policy)),
		vault.IgnoreAlreadyMounted(root.Sys().EnableAuthWithOptionsWithContext(ctx, "approle", approle)),
	); err != nil {
		return login, err
	}
	roleConfig := map[string]string{"token_policies": hostRoleName, "token_ttl": "1h"}
	if _, err := vault.Write(ctx, root, role, roleConfig); err != nil {
		return login, err
	}
	id, idErr := root.Logical().ReadWithContext(ctx, role+"/role-id")
	secret, secretErr := vault.Write(ctx, root, role+"/secret-id", struct{}{})
	if id == nil || secret == nil {
		return login, errors.Join(errors.New("the role has no id"), idErr, secretErr)
	}
	return state.AppRole{RoleID: fmt.Sprint(id.Data["role_id"]), SecretID: fmt.Sprint(secret.Data["secret_id"])}, nil
}
