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

func (d Dir) workspaceFile(logicalCluster string) (string, error) {
	if !labelPattern.MatchString(logicalCluster) {
		return "", fmt.Errorf("%q is not the name of a logical cluster", logicalCluster)
	}
	return d.Path("workspaces", logicalCluster+".json"), nil
}

// Workspace returns nil for a logical cluster that has nothing in the vault server.
func (d Dir) Workspace(logicalCluster string) (*Workspace, error) {
	path, err := d.workspaceFile(logicalCluster)
	if err != nil {
		return nil, err
	}
	w, err := Read[Workspace](path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	_, err = os.Stat(d.VaultRestore(logicalCluster))
	w.Restoring = err == nil
	return w, nil
}

// SaveWorkspace replaces a Workspace.
func (d Dir) SaveWorkspace(w *Workspace) error {
	path, err := d.workspaceFile(w.LogicalCluster)
	if err != nil {
		return err
	}
	return Write(path, w)
}

// RemoveWorkspace removes a Workspace.
func (d Dir) RemoveWorkspace(logicalCluster string) error {
	path, err := d.workspaceFile(logicalCluster)
	if err != nil {
		return err
	}
	err = errors.Join(os.RemoveAll(d.VaultRestore(logicalCluster)), os.RemoveAll(d.VaultAudit(logicalCluster)))
	if err != nil {
		return err
	}
	return os.RemoveAll(path)
}

// VaultRestore returns the path of a workspace's secrets from a backup. Its vault does not serve while that exists.
func (d Dir) VaultRestore(logicalCluster string) string {
	return d.Path("workspaces", logicalCluster+".restore")
}

// Workspaces lists the logical clusters that have a Workspace.
func (d Dir) Workspaces() ([]string, error) {
	entries, err := os.ReadDir(d.Path("workspaces"))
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
