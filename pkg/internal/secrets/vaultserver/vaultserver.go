// Package vaultserver supervises an OpenBao or Vault server on loopback, with TLS and raft storage.
//
// Its folder, vault/ in the host's state, holds:
//
//	server.json   what stays from one run to the next
//	data/         the storage, which only the unseal key opens
//	config.json, serving.pem, serving.key   made anew at each start
//
// The process outlives its supervisor, and the next one adopts it.
package vaultserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/ports"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/supervisor"
)

const openBao, hashiCorpVault = "OpenBao", "Vault"

type settings struct {
	// Product is the program that made the storage. The other cannot be trusted with it.
	Product     string   `json:"product"`
	KeyFile     string   `json:"keyFile"`
	Port        uint16   `json:"port"`
	ClusterPort uint16   `json:"clusterPort"`
	CA          pki.Pair `json:"ca"`
	// Setup is there from before the server is initialised until its root token is revoked.
	// Meanwhile the storage holds nothing of a tenant's.
	Setup   *setup        `json:"setup,omitempty"`
	AppRole state.AppRole `json:"appRole,omitzero"`
}

type setup struct {
	RootToken string `json:"rootToken,omitempty"`
}

// Server is one state folder's server.
type Server struct {
	dir     state.Dir
	keyFile string

	// settingUp is held while a storage is being given its key, or being removed for the lack of one.
	settingUp sync.Mutex
	// mu guards the settings' file, and ended.
	mu sync.Mutex
	// ended holds why the last two processes ended, if none has answered since.
	ended []error
}

// At returns a folder's server. With no keyFile, the key is where it was last time, or in the folder.
func At(dir state.Dir, keyFile string) *Server { return &Server{dir: dir, keyFile: keyFile} }

func (s *Server) path(name string) string { return s.dir.Path("vault", name) }

func (s *Server) load() (*settings, error) {
	found, err := state.ReadOrZero[settings](s.path("server.json"))
	if err != nil {
		return nil, err
	}
	found.KeyFile = cmp.Or(s.keyFile, found.KeyFile, s.published().KeyFile, s.dir.Path("vault.key"))
	return &found, nil
}

// published returns the zero value if the host's state names no server, or cannot be read.
func (s *Server) published() state.VaultServer {
	server, _ := state.ReadOrZero[state.VaultServer](s.dir.VaultFile())
	return server
}

func (s *Server) update(change func(*settings) error) (*settings, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	current, err := s.load()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(change(current), os.MkdirAll(s.path("data"), 0o700)); err != nil {
		return nil, err
	}
	return current, state.Write(s.path("server.json"), current)
}

func (s *Server) hasStorage() bool {
	info, err := os.Stat(s.path("data/vault.db"))
	return err == nil && info.Size() > 0
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// checkFirst fails if there is any sign of an earlier storage, whose login a new one would overwrite.
func (s *Server) checkFirst(current *settings) error {
	sign := "its unseal key " + current.KeyFile + " exists"
	if !exists(current.KeyFile) {
		if (current.AppRole.RoleID == "" || current.Setup != nil) && s.published().AppRole.RoleID == "" {
			return nil
		}
		sign = "it has served before"
	}
	return fmt.Errorf("the vault's storage in %s is empty, and %s: put the storage back, or run slipway vault reset to start with no secrets", s.path("data"), sign)
}

// CheckStorage fails if the server would come up empty where there has been one.
func (s *Server) CheckStorage() error {
	current, err := s.load()
	if err == nil && !s.hasStorage() {
		return s.checkFirst(current)
	}
	return err
}

// Reset stops the server, and moves all of it aside so that the next start makes a new one. It returns
// where that went. No provider may run.
func (s *Server) Reset(ctx context.Context) (aside []string, err error) {
	current, err := s.load()
	if err != nil {
		return nil, err
	}
	lock, err := proclock.Seize(ctx, s.dir.LockFile(state.RoleVault), time.Second)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	suffix := ".old-" + time.Now().UTC().Format("20060102-150405")
	for _, path := range []string{current.KeyFile, s.path(""), s.dir.VaultFile()} {
		if err := os.Rename(path, path+suffix); err == nil {
			aside = append(aside, path+suffix)
		} else if !errors.Is(err, os.ErrNotExist) {
			return aside, err
		}
	}
	return aside, nil
}

// CheckKey fails if the server has a storage, and no key to unseal it with.
func (s *Server) CheckKey() error {
	current, err := s.load()
	if err == nil && current.AppRole.RoleID != "" && s.hasStorage() {
		_, err = readKey(current.KeyFile)
	}
	return err
}

// Component returns the component that can open this server's storage.
func (s *Server) Component() components.Component {
	if current, err := s.load(); err == nil && s.hasStorage() && current.Product == hashiCorpVault {
		return components.Vault.WithoutRival()
	}
	return components.Vault
}

// Find is the component's Resolve, but installs no Vault for a storage of OpenBao's.
func (s *Server) Find(ctx context.Context, given string, progress io.Writer) (string, error) {
	path, err := s.Component().Find(given)
	if current, _ := s.load(); path == "" && err == nil && current != nil && current.Product == openBao && s.hasStorage() {
		return "", errors.New("the vault's storage is OpenBao's: put bao on PATH")
	}
	return s.Component().Resolve(ctx, given, progress)
}

// Supervise keeps the server's process running until ctx ends, and then leaves it running.
func (s *Server) Supervise(ctx context.Context, binary string) {
	set := supervisor.New(s.dir)
	set.Failed = func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.ended = append(s.ended[max(0, len(s.ended)-1):], err)
	}
	set.Start(supervisor.Child{
		Role: state.RoleVault, Path: binary, Args: []string{"server", "-config=config.json"}, Foreign: true,
		// Nothing of the operator's own VAULT_* and BAO_* settings.
		Dir: s.path(""), Env: []string{"HOME=" + s.path("")},
		Prepare: func(ctx context.Context) ([]string, error) { return nil, s.configure(ctx, binary) },
	})
	<-ctx.Done()
	set.Release()
}

func (s *Server) configure(ctx context.Context, binary string) error {
	if err := errors.Join(s.removeStillborn(), s.CheckStorage()); err != nil {
		return err
	}
	version := exec.CommandContext(ctx, binary, "version")
	version.Env = []string{"HOME=" + s.path("")}
	out, err := version.Output()
	product, _, _ := strings.Cut(string(out), " ")
	if product != openBao && product != hashiCorpVault {
		return errors.Join(fmt.Errorf("%s is neither OpenBao nor Vault", binary), err)
	}
	current, err := s.update(func(c *settings) (err error) {
		if s.hasStorage() && cmp.Or(c.Product, product) != product {
			return fmt.Errorf("the vault's storage is %s's, and %s is %s: name the right program in --vault", c.Product, binary, product)
		}
		c.Product = product
		if c.CA.Cert == "" {
			c.CA, err = pki.NewCA("slipway-vault-ca")
		}
		// Only Slipway needs to know them, so one that has been taken is given up.
		for _, port := range []*uint16{&c.Port, &c.ClusterPort} {
			if err == nil && (*port == 0 || ports.Try(ctx, *port) != nil) {
				*port, err = ports.Free(ctx, c.Port, c.ClusterPort)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	serving, issueErr := current.CA.Issue(pki.Leaf{Name: "vault", Hosts: []string{ports.IP}})
	config, encodeErr := json.Marshal(configFor(current))
	if err := errors.Join(issueErr, encodeErr); err != nil {
		return err
	}
	return errors.Join(
		atomicfile.Write(s.path("serving.pem"), []byte(serving.Cert)),
		atomicfile.Write(s.path("serving.key"), []byte(serving.Key)),
		atomicfile.Write(s.path("config.json"), config),
	)
}
