package state

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"slipway.dev/slipway/pkg/internal/process/logging"
)

func TestEveryLibrarysLineNamesTheClusterAsItIsThen(t *testing.T) {
	var out bytes.Buffer
	cluster := &Cluster{ID: "one"}
	logging.Setup(&out, logging.JSON, cluster.LogAttr)
	early := slog.With("part", "x")
	slog.Info("spare")
	cluster.Owner = Owner{LogicalCluster: "abc", Workspace: "root:team", Name: "dev"}
	early.Info("ours")
	klog.InfoS("client-go's")
	logrus.Warn("kine's")
	cluster.Owner.Workspace = "root:a\nlevel=ERROR"
	slog.Info("forged")

	type line struct{ Level, Msg, Workspace, Cluster, ID string }
	var lines []line
	for text := range bytes.Lines(out.Bytes()) {
		var l line
		require.NoError(t, json.Unmarshal(text, &l))
		lines = append(lines, l)
	}
	require.Equal(t, []line{
		{"INFO", "spare", "", "", "one"},
		{"INFO", "ours", "root:team", "dev", "one"},
		{"INFO", "client-go's", "root:team", "dev", "one"},
		{"WARN", "kine's", "root:team", "dev", "one"},
		{"INFO", "forged", "abc", "dev", "one"},
	}, lines)
	require.ErrorContains(t, new(logging.Format).Set("yaml"), "give text or json")
}
