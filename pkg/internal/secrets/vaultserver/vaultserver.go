// Package vaultserver supervises an OpenBao or Vault server on loopback, with TLS and raft storage.
//
// Its folder, vault/ in the host's state, holds:
//
//	server.json   the settings, which persist
//	data/         the storage, which only the unseal key opens
//	config.json, serving.pem, serving.key   rewritten at each start
//
// The process outlives its supervisor, and the next supervisor adopts it.
package vaultserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

const openBao, hashiCorpVault = "OpenBao", "Vault"

// settings is the content of server.json.
type settings struct {
	// Product is the program that created the storage. The other product must not open it.
	Product     string   `json:"product"`
	KeyFile     string   `json:"keyFile"`
	Port        uint16   `json:"port"`
	ClusterPort uint16   `json:"clusterPort"`
	CA          pki.Pair `json:"ca"`
	// Setup is set from before the server is initialized until its root token is revoked.
	// Meanwhile the storage holds nothing of a tenant's.
	Setup   *setup        `json:"setup,omitempty"`
	AppRole state.AppRole `json:"appRole,omitzero"`
}

type setup struct {
	RootToken string `json:"rootToken,omitempty"`
}

// Server is the supervised vault server of one state folder.
type Server struct {
	dir     state.Dir
	keyFile string

	// setupMu is held while a storage is initialized, or removed because it has no unseal key.
	setupMu sync.Mutex
	// mu guards the settings' file, exits and lastExit.
	mu sync.Mutex
	// exits counts the exits of the process since it last answered, and lastExit is the latest.
	exits    int
	lastExit error
}

// New returns the server of a state folder. If keyFile is empty, the unseal key is where it was at the last start, or
// else in the state folder.
func New(dir state.Dir, keyFile string) *Server { return &Server{dir: dir, keyFile: keyFile} }

func (s *Server) path(name string) string { return s.dir.Path("vault", name) }

func (s *Server) load() (*settings, error) {
	found, err := state.ReadOrZero[settings](s.path("server.json"))
	if err != nil {
		return nil, err
	}
	found.KeyFile = cmp.Or(s.keyFile, found.KeyFile, s.published().KeyFile, s.dir.Path("vault.key"))
	return &found, nil
}

// published returns the server that the host's state names. It is zero if there is none, or the file cannot be read.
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

func (s *Server) hasStorage() bool { return fileinfo.Size(s.path("data/vault.db")) > 0 }

// mayExist is false only if path is known to be missing. A dangling link, or a file that cannot be examined, counts.
func mayExist(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// checkNeverUsed fails if there is any evidence of an earlier storage, whose login a new storage would overwrite.
func (s *Server) checkNeverUsed(current *settings) error {
	hasServed := (current.AppRole.RoleID != "" && current.Setup == nil) || s.published().AppRole.RoleID != ""
	var evidence string
	switch {
	case mayExist(current.KeyFile):
		evidence = "its unseal key " + current.KeyFile + " exists"
	case hasServed:
		evidence = "it has served before"
	default:
		return nil
	}
	return fmt.Errorf("the vault's storage in %s is empty, and %s: "+
		"put the storage back, or run slipway vault reset to start with no secrets", s.path("data"), evidence)
}

// CheckStorage fails if the server would come up empty although it has had a storage.
func (s *Server) CheckStorage() error {
	current, err := s.load()
	if err == nil && !s.hasStorage() {
		return s.checkNeverUsed(current)
	}
	return err
}

// Reset stops the server, and renames all its files so that the next start creates a new server. It returns the new
// paths. No provider may be running.
func (s *Server) Reset(ctx context.Context) (moved []string, err error) {
	current, err := s.load()
	if err != nil {
		return nil, err
	}
	lock, err := proclock.Preempt(ctx, s.dir.LockFile(state.RoleVault), time.Second)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	suffix := ".old-" + time.Now().UTC().Format("20060102-150405")
	for _, path := range []string{current.KeyFile, s.path(""), s.dir.VaultFile()} {
		err := os.Rename(path, path+suffix)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err != nil {
			return moved, err
		}
		moved = append(moved, path+suffix)
	}
	return moved, nil
}

// CheckKey fails if the server has a storage, and no key to unseal it with.
func (s *Server) CheckKey() error {
	current, err := s.load()
	if err == nil && current.AppRole.RoleID != "" && s.hasStorage() {
		_, err = readKey(current.KeyFile)
	}
	return err
}

// hasStorageOf reports whether a product has created the server's storage.
func (s *Server) hasStorageOf(product string) bool {
	current, err := s.load()
	return err == nil && current.Product == product && s.hasStorage()
}

// Component returns the component that can open this server's storage.
func (s *Server) Component() components.Component {
	if s.hasStorageOf(hashiCorpVault) {
		return components.Vault.WithoutAlternative()
	}
	return components.Vault
}

// Find returns the path of the server's binary, and installs it if necessary. It does not install Vault for a storage
// that OpenBao has created.
func (s *Server) Find(ctx context.Context, flagValue string, progress io.Writer) (string, error) {
	if path, err := s.Component().Find(flagValue); path == "" && err == nil && s.hasStorageOf(openBao) {
		return "", errors.New("the vault's storage is OpenBao's: put bao on PATH")
	}
	return s.Component().Resolve(ctx, flagValue, progress)
}
