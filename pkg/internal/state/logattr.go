package state

import (
	"log/slog"
	"regexp"
)

const maxPath = 512

var pathPattern = regexp.MustCompile(`^[a-z0-9][-a-z0-9]*(:[a-z0-9][-a-z0-9]*)*$`)

// DisplayPath returns the workspace's path, or else the logical cluster's name. A tenant can put any text where the
// path comes from, so text that is not a valid path is ignored. The result is empty for a spare.
func (o Owner) DisplayPath() string {
	if len(o.Workspace) > maxPath || !pathPattern.MatchString(o.Workspace) {
		return o.LogicalCluster
	}
	return o.Workspace
}

// LogAttr names the owner's cluster in a log line.
func (o Owner) LogAttr() slog.Attr {
	return slog.Group("", "workspace", o.DisplayPath(), "cluster", o.Name)
}

// LogAttr names a cluster in a log line, with its id.
func (c *Cluster) LogAttr() slog.Attr { return slog.Group("", c.Owner.LogAttr(), "id", c.ID) }

// LogAttr names one of the host's clusters in a log line. It gives only the id if the record cannot be read.
func (d Dir) LogAttr(id ID) slog.Attr {
	if _, err := ParseID(string(id)); err == nil {
		if cluster, err := d.Cluster(id).Load(); err == nil {
			return cluster.LogAttr()
		}
	}
	return slog.Any("id", id)
}

// LogAttr names the snapshot's cluster in a log line.
func (s *Snapshot) LogAttr() slog.Attr {
	return slog.Group("", "workspace", s.Owner.DisplayPath(), "cluster", s.ClusterName)
}
