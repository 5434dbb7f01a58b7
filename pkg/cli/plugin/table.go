package plugin

import (
	"cmp"
	"io"
	"time"

	"github.com/kcp-dev/kcp/sdk/apis/core"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"slipway.dev/slipway/apis/v1alpha1"
)

// column is one of a table of Clusters. Its name is a key of cells.
type column = metav1.TableColumnDefinition

// A column with a priority is only for -o wide.
var (
	workspaceColumns = []column{
		{Name: "Name"}, {Name: "Phase"}, {Name: "Reason"}, {Name: "Version"}, {Name: "Age"},
		{Name: "ID", Priority: 1}, {Name: "Endpoint", Priority: 1}, {Name: "Last use", Priority: 1}, {Name: "Message", Priority: 1},
		{Name: "Host", Priority: 1}, {Name: "Datastore", Priority: 1},
	}
	surveyColumns = []column{
		{Name: "Workspace"}, {Name: "Name"}, {Name: "Phase"}, {Name: "Version"}, {Name: "Power"}, {Name: "Host"}, {Name: "Last use"}, {Name: "Age"},
		{Name: "Datastore", Priority: 1}, {Name: "ID", Priority: 1}, {Name: "Message", Priority: 1},
	}
)

func cells(c *v1alpha1.Cluster) map[string]string {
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
		"Age":       duration.HumanDuration(time.Since(c.CreationTimestamp.Time)),
	}
}

// printTable prints nothing for no Clusters.
func printTable(out io.Writer, clusters []*v1alpha1.Cluster, columns []column, options printers.PrintOptions) error {
	table := &metav1.Table{ColumnDefinitions: columns}
	for _, c := range clusters {
		var row metav1.TableRow
		all := cells(c)
		for _, column := range columns {
			row.Cells = append(row.Cells, cmp.Or(harmlessLine(all[column.Name]), "<none>"))
		}
		table.Rows = append(table.Rows, row)
	}
	return printers.NewTablePrinter(options).PrintObj(table, out)
}
