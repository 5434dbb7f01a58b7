package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

// VaultServer is the vault server's address, and Slipway's login. It has either a TokenFile or an AppRole.
type VaultServer struct {
	URL string `json:"url"`
	// CA is the server's authority, in PEM. It is empty if the system's authorities verify the server.
	CA string `json:"ca,omitempty"`
	// TokenFile is the operator's file with a token. It is read for each use.
	TokenFile string  `json:"tokenFile,omitempty"`
	AppRole   AppRole `json:"appRole,omitzero"`
	// KeyFile is the path of a supervised server's unseal key. It is recorded here so that it survives the loss of the
	// server's folder.
	KeyFile string `json:"keyFile,omitempty"`
}

// ExternalVault returns the host's VaultServer if the operator runs it, as with --vault-address, and otherwise nil.
func (d Dir) ExternalVault() *VaultServer {
	if published, err := Read[VaultServer](d.VaultFile()); err == nil && published.TokenFile != "" {
		return published
	}
	return nil
}

// AppRole is a login that does not expire, however long Slipway is down.
type AppRole struct {
	RoleID   string `json:"roleID"`
	SecretID string `json:"secretID"`
}

// VaultFile returns the path of the VaultServer.
func (d Dir) VaultFile() string { return d.Path("vault.json") }

// Workspace is the record of a logical cluster's secrets engine and logins in the vault server. It is written before
// any of those is created, and removed after all of them are gone.
type Workspace struct {
	LogicalCluster string `json:"logicalCluster"`
	// Path is for display only.
	Path string `json:"path,omitempty"`
	// Binding is the APIBinding that the data belongs to.
	Binding Binding `json:"binding"`
	// Released is true from when the Vault object is finalized until there is a Vault again. The data is deleted with
	// the binding only if it was released, because a kcp that has lost its own data finalizes nothing.
	Released bool `json:"released,omitempty"`
	// Unbound is true once kcp has confirmed that the binding is gone. The data is then unreachable.
	Unbound bool `json:"unbound,omitempty"`
	// Logins has an entry for each cluster that may have a login. Its value is the cluster's Secrets.Grant, once the
	// login is complete.
	Logins map[ID]string `json:"logins,omitempty"`
	// MaxSizeMB and MaxSecrets limit the Vault. They are not set until the server is ready to record its usage.
	MaxSizeMB  Limit `json:"maxSizeMB,omitzero"`
	MaxSecrets Limit `json:"maxSecrets,omitzero"`
	// Restoring is true while the workspace's RestoreFile exists.
	Restoring bool `json:"-"`
}

// Orphaned reports whether the binding disappeared without releasing the data, which is then kept.
func (w *Workspace) Orphaned() bool { return w.Unbound && !w.Released }

// Binding names an APIBinding, and the virtual workspace that last served it.
type Binding struct {
	Name     string `json:"name"`
	UID      string `json:"uid"`
	Endpoint string `json:"endpoint"`
}

const workspacesDir = "workspaces"

// WorkspaceStore holds the Workspace records.
type WorkspaceStore struct{ dir Dir }

// Workspaces returns the host's WorkspaceStore.
func (d Dir) Workspaces() WorkspaceStore { return WorkspaceStore{d} }

func (s WorkspaceStore) file(logicalCluster string) (string, error) {
	if !labelPattern.MatchString(logicalCluster) {
		return "", fmt.Errorf("%q is not the name of a logical cluster", logicalCluster)
	}
	return s.dir.Path(workspacesDir, logicalCluster+".json"), nil
}

// Load reads a Workspace. It returns nil for a logical cluster that has nothing in the vault server.
func (s WorkspaceStore) Load(logicalCluster string) (*Workspace, error) {
	path, err := s.file(logicalCluster)
	if err != nil {
		return nil, err
	}
	w, err := Read[Workspace](path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	w.Restoring = fileinfo.Exists(s.RestoreFile(logicalCluster))
	return w, nil
}

// Save replaces a Workspace.
func (s WorkspaceStore) Save(w *Workspace) error {
	path, err := s.file(w.LogicalCluster)
	if err != nil {
		return err
	}
	return Write(path, w)
}

// Remove removes a Workspace, with its audit log and its secrets from a backup.
func (s WorkspaceStore) Remove(logicalCluster string) error {
	path, err := s.file(logicalCluster)
	if err != nil {
		return err
	}
	err = errors.Join(os.RemoveAll(s.RestoreFile(logicalCluster)), os.RemoveAll(s.AuditDir(logicalCluster)),
		os.RemoveAll(s.WriteLock(logicalCluster)))
	if err != nil {
		return err
	}
	return os.RemoveAll(path)
}

// RestoreFile returns the path of a workspace's secrets from a backup. The workspace's vault is not served while the
// file exists.
func (s WorkspaceStore) RestoreFile(logicalCluster string) string {
	return s.dir.Path(workspacesDir, logicalCluster+".restore")
}

// WriteLock returns the path of the lock under which a Vault's usage changes.
func (s WorkspaceStore) WriteLock(logicalCluster string) string {
	return s.dir.Path(workspacesDir, logicalCluster+".lock")
}

func (s WorkspaceStore) changesDir() string { return s.dir.Path("run", "vault-changes") }

// MarkChanged tells the provider that a Vault's usage may have changed.
func (s WorkspaceStore) MarkChanged(logicalCluster string) error {
	if err := os.MkdirAll(s.changesDir(), 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.changesDir(), logicalCluster), nil, 0o600)
}

// TakeChanged returns the logical clusters that MarkChanged has been called for since the last call.
func (s WorkspaceStore) TakeChanged() (changed []string) {
	marks, _ := os.ReadDir(s.changesDir()) // the folder is missing until the first mark
	for _, mark := range marks {
		if os.Remove(filepath.Join(s.changesDir(), mark.Name())) == nil {
			changed = append(changed, mark.Name())
		}
	}
	return changed
}

// List lists the logical clusters that have a Workspace.
func (s WorkspaceStore) List() ([]string, error) {
	return listNames[string](s.dir.Path(workspacesDir), ".json", labelPattern)
}

// ErrNoVault means that a logical cluster has no Workspace on this host.
var ErrNoVault = errors.New("the workspace has no vault")

// AuditDir returns the path of the folder with this host's part of a Vault's audit log.
func (s WorkspaceStore) AuditDir(logicalCluster string) string {
	return s.dir.Path(workspacesDir, logicalCluster+".audit")
}

// EnsureAuditDir creates the AuditDir. Without a Workspace it returns ErrNoVault, because nothing would ever remove the
// folder.
func (s WorkspaceStore) EnsureAuditDir(logicalCluster string) error {
	record, err := s.file(logicalCluster)
	if err != nil {
		return err
	}
	if _, err := os.Stat(record); errors.Is(err, os.ErrNotExist) {
		return ErrNoVault
	}
	return os.MkdirAll(s.AuditDir(logicalCluster), 0o700)
}
