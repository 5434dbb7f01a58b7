package vaultserver

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"slipway.dev/slipway/internal/ports"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/supervisor"
)

// Supervise keeps the server's process running until ctx ends, and then leaves it running.
func (s *Server) Supervise(ctx context.Context, binary string) {
	processes := supervisor.New(s.dir)
	processes.OnFailure = s.recordExit
	processes.Start(supervisor.Child{
		Role:         state.RoleVault,
		Path:         binary,
		Args:         []string{"server", "-config=config.json"},
		InheritsLock: true,
		Dir:          s.path(""),
		Env:          s.environment(),
		Prepare:      func(ctx context.Context) error { return s.configure(ctx, binary) },
	})
	<-ctx.Done()
	processes.Detach()
}

// environment returns the server's environment, which leaves out the operator's own VAULT_* and BAO_* variables.
func (s *Server) environment() []string { return []string{"HOME=" + s.path("")} }

func (s *Server) recordExit(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exits++
	s.lastExit = err
}

func (s *Server) resetExits() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exits = 0
}

// explainNoAnswer returns why the process last exited if it is crash-looping, and otherwise ErrStarting.
func (s *Server) explainNoAnswer(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.exits > 1 {
		return s.lastExit
	}
	return fmt.Errorf("%w: %w", ErrStarting, vault.OneLineError(err))
}

// configure checks the storage, and writes the files that the process starts from.
func (s *Server) configure(ctx context.Context, binary string) error {
	if err := errors.Join(s.removeAbandonedStorage(), s.CheckStorage()); err != nil {
		return err
	}
	version := exec.CommandContext(ctx, binary, "version")
	version.Env = s.environment()
	out, err := version.Output()
	product, _, _ := strings.Cut(string(out), " ")
	if product != openBao && product != hashiCorpVault {
		return errors.Join(fmt.Errorf("%s is neither OpenBao nor Vault", binary), err)
	}

	current, err := s.update(func(c *settings) error {
		if s.hasStorage() && c.Product != "" && c.Product != product {
			return fmt.Errorf("the vault's storage is %s's, and %s is %s: name the right program in --vault",
				c.Product, binary, product)
		}
		c.Product = product
		return c.ensureCAAndPorts(ctx)
	})
	if err != nil {
		return err
	}

	serving, issueErr := current.CA.Issue(pki.Leaf{Name: "vault", Hosts: []string{ports.IP}})
	config, encodeErr := current.serverConfig()
	if err := errors.Join(issueErr, encodeErr); err != nil {
		return err
	}
	return errors.Join(
		atomicfile.Write(s.path("serving.pem"), []byte(serving.Cert)),
		atomicfile.Write(s.path("serving.key"), []byte(serving.Key)),
		atomicfile.Write(s.path("config.json"), config),
	)
}

// ensureCAAndPorts fills in the CA and the ports if they are missing. It also replaces a port that another program has
// taken, because only Slipway needs to know the ports. The ports are reserved until ctx ends.
func (s *settings) ensureCAAndPorts(ctx context.Context) (err error) {
	if s.CA.Cert == "" {
		s.CA, err = pki.NewCA("slipway-vault-ca")
	}
	for _, port := range []*uint16{&s.Port, &s.ClusterPort} {
		if err == nil && (*port == 0 || ports.Reserve(ctx, *port) != nil) {
			*port, err = ports.ReserveStable(ctx, s.Port, s.ClusterPort)
		}
	}
	return err
}
