package state

import (
	"errors"
	"os"
	"slices"
	"time"
)

// PostgresSettings locate the operator's PostgreSQL server. They stay in effect if a later start omits the flag.
type PostgresSettings struct {
	// URLFile is the file with the server's URL. It is read for each connection.
	URLFile string `json:"urlFile"`
}

// PostgresSettingsFile returns the path of the PostgresSettings.
func (d Dir) PostgresSettingsFile() string { return d.Path("postgres.json") }

// DatabaseLogin is this host's login to a cluster's database. It works until another host takes the cluster.
type DatabaseLogin struct {
	Cluster  ID     `json:"cluster"`
	Epoch    int64  `json:"epoch"`
	Password string `json:"password"`
	// NotBefore is the time by which the previous host's keeper must have stopped answering.
	NotBefore time.Time `json:"notBefore,omitzero"`
}

const (
	databaseFile = "database.json"
	fencedFile   = "fenced.json"
)

// DatabaseLogin reads the host's login.
func (c ClusterDir) DatabaseLogin() (*DatabaseLogin, error) {
	return Read[DatabaseLogin](c.File(databaseFile))
}

// HasDatabases reports whether the host has a login to any cluster's database.
func (d Dir) HasDatabases() bool {
	ids, _ := d.IDs() // the provider reports a folder that cannot be read
	return slices.ContainsFunc(ids, func(id ID) bool {
		_, err := d.Cluster(id).DatabaseLogin()
		return err == nil
	})
}

// SaveDatabaseLogin replaces the host's login, and undoes MarkFenced.
func (c ClusterDir) SaveDatabaseLogin(login *DatabaseLogin) error {
	if err := Write(c.File(databaseFile), login); err != nil {
		return err
	}
	return os.RemoveAll(c.File(fencedFile))
}

// MarkFenced records that the database has refused a login. No keeper starts until the host has a new one.
func (c ClusterDir) MarkFenced(login *DatabaseLogin) error { return Write(c.File(fencedFile), login) }

// Fenced reports whether the database has refused the host's current login.
func (c ClusterDir) Fenced() bool {
	refused, err := Read[DatabaseLogin](c.File(fencedFile))
	if err != nil {
		return false
	}
	login, err := c.DatabaseLogin()
	return errors.Is(err, os.ErrNotExist) || (err == nil && login.Password == refused.Password)
}
