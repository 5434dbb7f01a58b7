package state

// Limit is a workspace's limit, for a process that enforces it without the provider.
type Limit struct {
	Max int64 `json:"max"`
	// Description tells a tenant the limit, and who can raise it. It is empty if there is no limit.
	Description string `json:"description"`
}

// IsSet reports whether there is a limit.
func (l Limit) IsSet() bool { return l.Description != "" }
