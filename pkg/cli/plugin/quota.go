package plugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func newQuotaCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quota",
		Short: "Show the workspace's limits, and how much of each is in use",
		Long: `Show the workspace's limits, how much of each is in use, and who can raise it.

A limit's name is the field of the operator's Policy that sets it. With -o, this prints the WorkspaceQuota
object. Each cluster's own usage is then in its status.usage.`,
		Args: command.Args(0, 0),
	}
	r := newRunner(cmd, flags).withOutput("")

	return r.runInWorkspace(func(ctx context.Context, w *workspace) error {
		quota, err := w.Quotas.WaitForDefault(ctx)
		if err != nil || r.out.format() != "" {
			return r.printResult(quota, err)
		}
		// A user may have rights on only some clusters, and cannot list them then.
		clusters, err := w.Clusters.List(ctx, metav1.ListOptions{})
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		out := cmd.OutOrStdout()
		return cmp.Or(printLimits(out, quota.Status), printClusterUsage(out, clusters))
	})
}

func printLimits(out io.Writer, quota v1alpha1.WorkspaceQuotaStatus) error {
	table := command.NewTable(out)
	fmt.Fprintln(table, "LIMIT\tUSED\tMAX\tSTATUS\tAPPLIES TO\tSET BY")
	row := func(source v1alpha1.LimitSource, used, limit, status, appliesTo string) {
		setBy := source.SetBy + " (default)"
		if source.Policy != "" {
			setBy = source.SetBy + " (Policy " + source.Policy + ")"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n",
			escapeLine(string(source.Name)), used, escapeLine(limit), status, escapeLine(appliesTo), escapeLine(setBy))
	}
	for _, limit := range quota.Limits {
		used := "-"
		if limit.Used != nil {
			used = strconv.FormatInt(*limit.Used, 10)
		}
		if limit.UsedBySpares > 0 {
			used += fmt.Sprintf(" (%d by spares)", limit.UsedBySpares)
		}
		if limit.UsedByOthers > 0 {
			used += fmt.Sprintf(" (+%d by others)", limit.UsedByOthers)
		}
		row(limit.LimitSource, used, strconv.FormatInt(limit.Max, 10), statusOf(limit), appliesTo(limit))
	}
	for _, restriction := range quota.Restrictions {
		row(restriction.LimitSource, "-", restriction.Allowed, "-", "this workspace")
	}
	return table.Flush()
}

func appliesTo(limit v1alpha1.QuotaLimit) string {
	switch {
	case limit.Name == v1alpha1.LimitDatastoreMB, limit.Name == v1alpha1.LimitMemoryMB:
		return "each cluster"
	case limit.Name == v1alpha1.LimitAwakeClusters && limit.Policy == "":
		return "this workspace, on each host"
	case limit.SharedBy != "":
		return limit.SharedBy + " and below"
	}
	return "this workspace"
}

func statusOf(limit v1alpha1.QuotaLimit) string {
	switch {
	case limit.Max == 0:
		return v1alpha1.ReasonLimitReached
	case limit.State == v1alpha1.ReasonBelowLimits:
		return "OK"
	}
	return cmp.Or(escapeLine(limit.State), "-")
}

// printClusterUsage prints the clusters that have a datastore, the largest first.
func printClusterUsage(out io.Writer, clusters []*v1alpha1.Cluster) error {
	clusters = slices.DeleteFunc(clusters, func(c *v1alpha1.Cluster) bool { return c.Status.Usage.MaxDatastoreMB == 0 })
	if len(clusters) == 0 {
		return nil
	}
	slices.SortStableFunc(clusters, func(a, b *v1alpha1.Cluster) int {
		return cmp.Compare(b.Status.Usage.DatastoreMB, a.Status.Usage.DatastoreMB)
	})

	table := command.NewTable(out)
	fmt.Fprintln(table, "\nCLUSTER\tDATASTORE MB\tMAX\tSTATUS")
	for _, cluster := range clusters {
		usage, status := cluster.Status.Usage, "OK"
		if near := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionNearLimit); near != nil &&
			near.Status == metav1.ConditionTrue {
			status = escapeLine(near.Reason)
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\n", cluster.Name, usage.DatastoreMB, usage.MaxDatastoreMB, status)
	}
	return table.Flush()
}
