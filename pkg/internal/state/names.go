package state

const namesDir = "names"

// Name is a key by which the front finds a cluster: a DNS name, or an ObjectName.
type Name string

// ObjectName returns the Name of a Cluster object. It cannot collide with a DNS name, which has no underscore.
func ObjectName(logicalCluster, name string) Name { return Name(logicalCluster + "_" + name) }

// NameStore maps names to the clusters of this host.
type NameStore struct{ links linkDir }

// Names returns the host's NameStore.
func (d Dir) Names() NameStore { return NameStore{linkDir(d.Path(namesDir))} }

// Resolve returns the cluster that has a name, or an error that wraps os.ErrNotExist.
func (s NameStore) Resolve(name Name) (ID, error) { return s.links.resolve(name) }

// Bind gives a name to a cluster, replacing any earlier holder. The link is not synced to disk, because the provider
// binds every name again when it starts.
func (s NameStore) Bind(name Name, id ID) error { return s.links.set(string(name), string(id)) }

// Unbind removes a name, if it still leads to that cluster.
func (s NameStore) Unbind(name Name, id ID) error { return s.links.unset(string(name), string(id)) }
