package state

// Name is something that the front finds a cluster by: a DNS name, or an ObjectName.
type Name string

// ObjectName returns the Name of a Cluster object. No DNS name of a cluster holds an underscore.
func ObjectName(logicalCluster, name string) Name { return Name(logicalCluster + "_" + name) }

// Resolve returns the cluster of this host that has a name, or an error that is os.ErrNotExist.
func (d Dir) Resolve(name Name) (ID, error) { return d.names().resolve(name) }

// Bind gives a name to a cluster, whoever had it. It need not be durable: the provider binds each
// name again as it starts, from the cluster's file.
func (d Dir) Bind(name Name, id ID) error { return d.names().set(string(name), string(id)) }

// Unbind takes a name from a cluster, if that has it.
func (d Dir) Unbind(name Name, id ID) error { return d.names().unset(string(name), string(id)) }

func (d Dir) names() links { return links(d.Path("names")) }
