package state

import (
	"errors"
	"os"
	"slices"
	"time"
)

// PostgresSettings are the way to the operator's server. They outlast the flag that sets them.
type PostgresSettings struct {
	// URLFile is read for each connection.
	URLFile string `json:"urlFile"`
}

// PostgresSettingsFile returns the path of the PostgresSettings.
func (d Dir) PostgresSettingsFile() string { return d.Path("postgres.json") }

// DatabaseLogin is this host's login to a cluster's database. It works until another host takes the cluster.
type DatabaseLogin struct {
	Cluster  ID     `json:"cluster"`
	Epoch    int64  `json:"epoch"`
	Password string `json:"password"`
	// NotBefore is when the last host's keeper can no longer be answering.
	NotBefore time.Time `json:"notBefore,omitzero"`
}

const (
	databaseFile = "database.json"
	fencedFile   = "fenced.json"
)

// DatabaseLogin reads the host's login.
func (c ClusterDir) DatabaseLogin() (*DatabaseLogin, error) {
	return Read[DatabaseLogin](c.path(databaseFile))
}

// HasDatabases reports whether the host has a login to any cluster's.
func (d Dir) HasDatabases() bool {
	ids, _ := d.IDs() // the provider reports a folder that cannot be read
	return slices.ContainsFunc(ids, func(id ID) bool {
		_, err := d.Cluster(id).DatabaseLogin()
		return err == nil
	})
}

// SaveDatabaseLogin replaces a login.
func (c ClusterDir) SaveDatabaseLogin(login *DatabaseLogin) error {
	if err := Write(c.path(databaseFile), login); err != nil {
		return err
	}
	return os.RemoveAll(c.path(fencedFile))
}

// MarkFenced keeps keepers from starting until there is another login than one that the database has refused.
func (c ClusterDir) MarkFenced(login *DatabaseLogin) error { return Write(c.path(fencedFile), login) }

// Fenced reports whether the database has refused the host's login.
func (c ClusterDir) Fenced() bool {
	refused, err := Read[DatabaseLogin](c.path(fencedFile))
	if err != nil {
		return false
	}
	login, err := c.DatabaseLogin()
	return errors.Is(err, os.ErrNotExist) || (err == nil && login.Password == refused.Password)
}
