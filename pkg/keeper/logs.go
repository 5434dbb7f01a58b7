package keeper

import (
	"io"
	"log/slog"

	"google.golang.org/grpc/grpclog"

	"slipway.dev/slipway/pkg/internal/files/logfile"
	"slipway.dev/slipway/pkg/internal/process/logging"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// logRetention limits the logs of the keeper, k3s and External Secrets.
var logRetention = logfile.Retention{MaxSizeMB: 5, MaxBackups: 2}

func auditRetention(cluster *state.Cluster) logfile.Retention {
	return logfile.Retention{
		MaxSizeMB:  int(cluster.Audit.MaxSizeMB),
		MaxBackups: int(cluster.Audit.MaxBackups),
		MaxAgeDays: int(cluster.Audit.MaxAgeDays),
	}
}

// setUpLogging sends the process's log to the keeper's log file, which it returns. Every line names the cluster, by
// its id alone until desired has been loaded.
func setUpLogging(host state.Dir, id state.ID, desired *latest.Value[*state.Cluster]) io.Closer {
	format := logging.Text
	if settings, err := state.Read[state.Host](host.HostFile()); err == nil && settings.JSONLogs {
		format = logging.JSON
	}
	log := logfile.New(host.Cluster(id).LogFile("keeper"), logRetention)
	logging.Setup(log, format, func() slog.Attr {
		if cluster := desired.Load(); cluster != nil {
			return cluster.LogAttr()
		}
		return slog.Any("id", id)
	})
	// gRPC would write its errors to the crash log, which is not rotated.
	errorLog := slog.NewLogLogger(slog.Default().Handler(), slog.LevelError)
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, errorLog.Writer()))
	return log
}
