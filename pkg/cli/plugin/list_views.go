package plugin

import (
	"cmp"
	"context"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/kcp-dev/kcp/sdk/apis/core"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// column is a table column. With a Priority, it is printed only by -o wide.
type column = metav1.TableColumnDefinition

// object is a pointer to a Kubernetes object of type T.
type object[T any] interface {
	*T
	metav1.Object
	runtime.Object
}

// view describes how the list command fetches and prints one kind.
type view[T any, P object[T]] struct {
	kind kube.Kind[T]
	// plural names the objects in messages.
	plural string
	// list fetches the objects of one workspace.
	list func(ctx context.Context, w *workspace, selector string) ([]*T, error)
	// newList wraps the objects for -o json and similar formats.
	newList func([]T) runtime.Object

	columns, allWorkspacesColumns []column
	// cells returns an object's cells, keyed by column name.
	cells func(*T) map[string]string
}

var clusterView = view[v1alpha1.Cluster, *v1alpha1.Cluster]{
	kind:   kube.Clusters,
	plural: "Clusters",
	list: func(ctx context.Context, w *workspace, selector string) ([]*v1alpha1.Cluster, error) {
		return w.Clusters.List(ctx, metav1.ListOptions{LabelSelector: selector})
	},
	newList: func(items []v1alpha1.Cluster) runtime.Object { return &v1alpha1.ClusterList{Items: items} },
	columns: newColumns(
		[]string{"Name", "Phase", "Reason", "Version", "Age", "Owner"},
		[]string{"ID", "Endpoint", "Last use", "Message", "Host", "Datastore", "Expires"}),
	allWorkspacesColumns: newColumns(
		[]string{"Workspace", "Name", "Phase", "Version", "Power", "Host", "Last use", "Age", "Owner"},
		[]string{"Datastore", "ID", "Message"}),
	cells: clusterCells,
}

func clusterCells(c *v1alpha1.Cluster) map[string]string {
	// A cluster can be Ready while a change to it is refused, and that is what its owner has to see.
	shown := v1alpha1.ConditionReady
	if meta.IsStatusConditionTrue(c.Status.Conditions, v1alpha1.ConditionStalled) {
		shown = v1alpha1.ConditionStalled
	}
	condition := cmp.Or(meta.FindStatusCondition(c.Status.Conditions, shown), &metav1.Condition{})
	cells := map[string]string{
		"Workspace": c.Annotations[core.LogicalClusterPathAnnotationKey],
		"Name":      c.Name,
		"Phase":     string(cmp.Or(c.Status.Phase, v1alpha1.ClusterPending)),
		"Reason":    condition.Reason,
		"Message":   condition.Message,
		"Version":   c.Status.Version,
		"Power":     string(c.Status.Power),
		"Host":      c.Status.Host,
		"Datastore": string(c.Status.Datastore),
		"ID":        c.Status.ID,
		"Endpoint":  c.Status.Endpoint,
		"Expires":   timeLeft(c.Status.ExpiresAt),
		"Owner":     v1alpha1.OwnerOf(c),
		"Age":       age(c.CreationTimestamp.Time),
	}
	if use := c.Status.LastUsed; use != nil {
		cells["Last use"] = age(use.Time.Time) + " ago by " + use.User
	}
	return cells
}

var deletedClusterColumns = newColumns(
	[]string{"Name", "Cluster", "Version", "Size", "Deleted", "Expires", "Owner"},
	[]string{"ID", "Error"})

var deletedClusterView = view[v1alpha1.DeletedCluster, *v1alpha1.DeletedCluster]{
	kind:   kube.DeletedClusters,
	plural: "deleted Clusters",
	list: func(ctx context.Context, w *workspace, _ string) ([]*v1alpha1.DeletedCluster, error) {
		return w.DeletedClusters.ListRecoverable(ctx)
	},
	newList: func(items []v1alpha1.DeletedCluster) runtime.Object {
		return &v1alpha1.DeletedClusterList{Items: items}
	},
	columns:              deletedClusterColumns,
	allWorkspacesColumns: append([]column{{Name: "Workspace"}}, deletedClusterColumns...),
	cells:                deletedClusterCells,
}

func deletedClusterCells(d *v1alpha1.DeletedCluster) map[string]string {
	cells := map[string]string{
		"Workspace": d.Annotations[core.LogicalClusterPathAnnotationKey],
		"Name":      d.Name,
		"Cluster":   d.Status.ClusterName,
		"Version":   d.Status.Version,
		"Size":      humanize.Bytes(uint64(max(d.Status.SizeBytes, 0))),
		"ID":        d.Status.ClusterID,
		"Owner":     v1alpha1.OwnerOf(d),
		"Error":     d.Status.UndeleteError,
		"Expires":   cmp.Or(timeLeft(d.Status.ExpiresAt), "never"),
	}
	if at := d.Status.DeletedAt; at != nil {
		cells["Deleted"] = age(at.Time) + " ago"
	}
	return cells
}

func newColumns(always, wideOnly []string) (columns []column) {
	for _, name := range always {
		columns = append(columns, column{Name: name})
	}
	for _, name := range wideOnly {
		columns = append(columns, column{Name: name, Priority: 1})
	}
	return columns
}

func age(since time.Time) string { return duration.HumanDuration(time.Since(since)) }

// timeLeft returns a text such as "in 2h", or "" if until is nil.
func timeLeft(until *metav1.Time) string {
	if until == nil {
		return ""
	}
	return "in " + duration.HumanDuration(max(time.Until(until.Time), 0))
}
