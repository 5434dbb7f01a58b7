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

// Database is this host's login to a cluster's database. It works until another host takes the cluster.
type Database struct {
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

// Database reads the host's login.
func (c ClusterDir) Database() (*Database, error) { return Read[Database](c.path(databaseFile)) }

// HasDatabases reports whether the host has a login to any cluster's.
func (d Dir) HasDatabases() bool {
	ids, _ := d.IDs() // the provider reports a folder that cannot be read
	return slices.ContainsFunc(ids, func(id ID) bool {
		_, err := d.Cluster(id).Database()
		return err == nil
	})
}

// SaveDatabase replaces a login.
func (c ClusterDir) SaveDatabase(login *Database) error {
	if err := Write(c.path(databaseFile), login); err != nil {
		return err
	}
	return os.RemoveAll(c.path(fencedFile))
}

// NoteFenced keeps keepers from starting until there is another login than one that the database has refused.
func (c ClusterDir) NoteFenced(login *Database) error { return Write(c.path(fencedFile), login) }

// Fenced reports whether the database has refused the host's login.
func (c ClusterDir) Fenced() bool {
	refused, err := Read[Database](c.path(fencedFile))
	if err != nil {
		return false
	}
	login, err := c.Database()
	return errors.Is(err, os.ErrNotExist) || (err == nil && login.Password == refused.Password)
}
