package state

// TransfersSocket returns the path of the socket on which the provider serves the exports and imports of snapshots.
func (d Dir) TransfersSocket() string { return d.Path("run", "transfers.sock") }
