package plugin

import (
	"cmp"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/kcp-dev/kcp/sdk/apis/core"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// column is one of a table. One with a priority is only for -o wide.
type column = metav1.TableColumnDefinition

// object is a pointer to a Kubernetes object of the type T.
type object[T any] interface {
	*T
	metav1.Object
	runtime.Object
}

// view is how list shows the objects of one kind.
type view[T any] struct {
	kind kube.Kind[T]
	// plural is the objects' name in messages.
	plural string
	// workspaceColumns are for one workspace, and surveyColumns for --all-workspaces.
	workspaceColumns, surveyColumns []column
	// cells returns an object's cells by the names of their columns.
	cells func(*T) map[string]string
	// newList wraps the objects for -o json and the like.
	newList func([]T) runtime.Object
}

var clusterView = view[v1alpha1.Cluster]{
	kind: kube.Clusters, plural: "Clusters", cells: clusterCells,
	workspaceColumns: []column{
		{Name: "Name"}, {Name: "Phase"}, {Name: "Reason"}, {Name: "Version"}, {Name: "Age"},
		{Name: "ID", Priority: 1}, {Name: "Endpoint", Priority: 1}, {Name: "Last use", Priority: 1}, {Name: "Message", Priority: 1},
		{Name: "Host", Priority: 1}, {Name: "Datastore", Priority: 1}, {Name: "Expires", Priority: 1},
	},
	surveyColumns: []column{
		{Name: "Workspace"}, {Name: "Name"}, {Name: "Phase"}, {Name: "Version"}, {Name: "Power"}, {Name: "Host"}, {Name: "Last use"}, {Name: "Age"},
		{Name: "Datastore", Priority: 1}, {Name: "ID", Priority: 1}, {Name: "Message", Priority: 1},
	},
	newList: func(items []v1alpha1.Cluster) runtime.Object { return &v1alpha1.ClusterList{Items: items} },
}

func clusterCells(c *v1alpha1.Cluster) map[string]string {
	ready := cmp.Or(meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionReady), &metav1.Condition{})
	var lastUse string
	if use := c.Status.LastUsed; use != nil {
		lastUse = duration.HumanDuration(time.Since(use.Time.Time)) + " ago by " + use.User
	}
	return map[string]string{
		"Workspace": c.Annotations[core.LogicalClusterPathAnnotationKey],
		"Name":      c.Name,
		"Phase":     string(cmp.Or(c.Status.Phase, v1alpha1.ClusterPending)),
		"Reason":    ready.Reason,
		"Message":   ready.Message,
		"Version":   c.Status.Version,
		"Power":     string(c.Status.Power),
		"Host":      c.Status.Host,
		"Datastore": string(c.Status.Datastore),
		"ID":        c.Status.ID,
		"Endpoint":  c.Status.Endpoint,
		"Last use":  lastUse,
		"Expires":   timeLeft(c.Status.ExpiresAt),
		"Age":       duration.HumanDuration(time.Since(c.CreationTimestamp.Time)),
	}
}

var deletedColumns = []column{
	{Name: "Name"}, {Name: "Cluster"}, {Name: "Version"}, {Name: "Size"}, {Name: "Deleted"}, {Name: "Expires"},
	{Name: "ID", Priority: 1}, {Name: "Error", Priority: 1},
}

var deletedView = view[v1alpha1.DeletedCluster]{
	kind: kube.DeletedClusters, plural: "deleted Clusters", cells: deletedCells,
	workspaceColumns: deletedColumns,
	surveyColumns:    append([]column{{Name: "Workspace"}}, deletedColumns...),
	newList: func(items []v1alpha1.DeletedCluster) runtime.Object {
		return &v1alpha1.DeletedClusterList{Items: items}
	},
}

func deletedCells(d *v1alpha1.DeletedCluster) map[string]string {
	cells := map[string]string{
		"Workspace": d.Annotations[core.LogicalClusterPathAnnotationKey],
		"Name":      d.Name,
		"Cluster":   d.Status.ClusterName,
		"Version":   d.Status.Version,
		"Size":      humanize.Bytes(uint64(max(d.Status.SizeBytes, 0))),
		"ID":        d.Status.ClusterID,
		"Error":     d.Status.UndeleteError,
		"Expires":   cmp.Or(timeLeft(d.Status.ExpiresAt), "never"),
	}
	if at := d.Status.DeletedAt; at != nil {
		cells["Deleted"] = duration.HumanDuration(time.Since(at.Time)) + " ago"
	}
	return cells
}

// timeLeft returns "" for no time.
func timeLeft(until *metav1.Time) string {
	if until == nil {
		return ""
	}
	return "in " + duration.HumanDuration(max(time.Until(until.Time), 0))
}

// printTable prints nothing for no objects.
func (v view[T]) printTable(out io.Writer, objects []*T, columns []column, options printers.PrintOptions) error {
	table := &metav1.Table{ColumnDefinitions: columns}
	for _, obj := range objects {
		var row metav1.TableRow
		all := v.cells(obj)
		for _, column := range columns {
			row.Cells = append(row.Cells, cmp.Or(harmlessLine(all[column.Name]), "<none>"))
		}
		table.Rows = append(table.Rows, row)
	}
	return printers.NewTablePrinter(options).PrintObj(table, out)
}
