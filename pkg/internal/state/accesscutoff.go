package state

import "time"

// AccessCutoff revokes the Credentials and JoinTokens that came back with a backup's copy of kcp. Some of them may have
// been revoked after the backup, and nothing records which. The zero value revokes nothing.
type AccessCutoff struct {
	// Time is when the backup was restored.
	Time time.Time `json:"time"`
}

// Revokes reports whether an object that was created at the given time no longer gives access.
func (c AccessCutoff) Revokes(created time.Time) bool { return created.Before(c.Time) }

// AccessCutoffFile returns the path of the AccessCutoff. Only a restore writes one.
func (d Dir) AccessCutoffFile() string { return d.Path("access-cutoff.json") }

// UnconfirmedCredentials are the certificates that a cluster accepted when its backup was taken. The keeper refuses
// them until the provider has confirmed with kcp that they were not revoked afterwards.
type UnconfirmedCredentials []Credential

// UnconfirmedCredentialsFile returns the path of the UnconfirmedCredentials. A restore writes it, and the provider
// removes it.
func (c ClusterDir) UnconfirmedCredentialsFile() string { return c.File("unconfirmed.json") }
