package state

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// VaultServer is the way to the vault server. It has either a TokenFile or an AppRole.
type VaultServer struct {
	URL string `json:"url"`
	// CA, in PEM, is empty for a server that the host's own authorities verify.
	CA string `json:"ca,omitempty"`
	// TokenFile is the operator's, and is read for each use.
	TokenFile string  `json:"tokenFile,omitempty"`
	AppRole   AppRole `json:"appRole,omitzero"`
	// KeyFile is where a supervised server's unseal key is. Here, that outlasts the server's own folder.
	KeyFile string `json:"keyFile,omitempty"`
}

// ExternalVault returns the published server if it is the operator's own, and otherwise nil.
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

// Workspace is what a logical cluster has in the vault server. It is written before any of that is
// made, and removed after all of it is gone.
type Workspace struct {
	LogicalCluster string `json:"logicalCluster"`
	// Path is for people only.
	Path string `json:"path,omitempty"`
	// Binding is the APIBinding whose data this is.
	Binding Binding `json:"binding"`
	// Released is true from the finalizing of its Vault object until there is one again. Only then
	// does the data go with the binding: a kcp that has lost its own data finalizes nothing.
	Released bool `json:"released,omitempty"`
	// Unbound is true once kcp has confirmed that the binding is gone. Nobody reaches the data then.
	Unbound bool `json:"unbound,omitempty"`
	// Logins holds each cluster that may have a login, with its Secrets.Grant once that is whole.
	Logins map[ID]string `json:"logins,omitempty"`
	// Restoring is true while there is a VaultRestore.
	Restoring bool `json:"-"`
}

// Orphaned reports whether the binding went without releasing the data, which is then kept.
func (w *Workspace) Orphaned() bool { return w.Unbound && !w.Released }

// Binding names an APIBinding, and the virtual workspace that last served it.
type Binding struct {
	Name     string `json:"name"`
	UID      string `json:"uid"`
	Endpoint string `json:"endpoint"`
}

// WorkspaceStore is the records of what each logical cluster has in the vault server.
type WorkspaceStore struct{ dir Dir }

// Workspaces returns the host's WorkspaceStore.
func (d Dir) Workspaces() WorkspaceStore { return WorkspaceStore{d} }

func (s WorkspaceStore) file(logicalCluster string) (string, error) {
	if !labelPattern.MatchString(logicalCluster) {
		return "", fmt.Errorf("%q is not the name of a logical cluster", logicalCluster)
	}
	return s.dir.Path("workspaces", logicalCluster+".json"), nil
}

// Load returns nil for a logical cluster that has nothing in the vault server.
func (s WorkspaceStore) Load(logicalCluster string) (*Workspace, error) {
	path, err := s.file(logicalCluster)
	if err != nil {
		return nil, err
	}
	w, err := Read[Workspace](path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	_, err = os.Stat(s.RestoreFile(logicalCluster))
	w.Restoring = err == nil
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

// Remove removes a Workspace.
func (s WorkspaceStore) Remove(logicalCluster string) error {
	path, err := s.file(logicalCluster)
	if err != nil {
		return err
	}
	err = errors.Join(os.RemoveAll(s.RestoreFile(logicalCluster)), os.RemoveAll(s.AuditDir(logicalCluster)))
	if err != nil {
		return err
	}
	return os.RemoveAll(path)
}

// RestoreFile returns the path of a workspace's secrets from a backup. Its vault does not serve while that exists.
func (s WorkspaceStore) RestoreFile(logicalCluster string) string {
	return s.dir.Path("workspaces", logicalCluster+".restore")
}

// List lists the logical clusters that have a Workspace.
func (s WorkspaceStore) List() ([]string, error) {
	entries, err := os.ReadDir(s.dir.Path("workspaces"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok && labelPattern.MatchString(name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// ErrNoVault means that a logical cluster has no Workspace on this host.
var ErrNoVault = errors.New("the workspace has no vault")

// AuditDir returns the folder with this host's part of a Vault's audit log. It goes with the Workspace.
func (s WorkspaceStore) AuditDir(logicalCluster string) string {
	return s.dir.Path("workspaces", logicalCluster+".audit")
}

// EnsureAuditDir makes that folder, but never without a Workspace, as nothing would remove it.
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
