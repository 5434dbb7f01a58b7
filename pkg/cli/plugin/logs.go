package plugin

import (
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func newLogsCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "logs NAME", Short: "Print a cluster's control-plane log", Args: command.Args(1, 1)}
	externalSecrets := cmd.Flags().Bool("external-secrets", false, "print the log of External Secrets instead")
	return newRunner(cmd, flags).runLogReader(func() string {
		if *externalSecrets {
			return v1alpha1.ExternalSecretsLogPath
		}
		return v1alpha1.ControlPlaneLogPath
	})
}

func newAuditCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit NAME",
		Short: "Print a cluster's audit log, as one JSON event per line",
		Args:  command.Args(1, 1),
	}
	return newRunner(cmd, flags).runLogReader(func() string { return v1alpha1.AuditLogPath })
}

// runLogReader adds --tail and --follow, and prints one of a cluster's logs. logPath returns the log's path, once the
// flags have been parsed.
func (r *runner) runLogReader(logPath func() string) *cobra.Command {
	tail := r.cmd.Flags().Int("tail", -1, "print only this many of the last lines; -1 means all")
	follow := r.cmd.Flags().BoolP("follow", "f", false, "keep printing new lines as they are written")

	return r.runAsClusterAdmin(func(config *rest.Config) error {
		ctx := r.cmd.Context()
		query := url.Values{"tail": {strconv.Itoa(*tail)}, "follow": {strconv.FormatBool(*follow)}}
		err := doRequest(ctx, config, http.MethodGet, logPath()+"?"+query.Encode(), nil, r.cmd.OutOrStdout())
		// Ctrl-C is the normal way to stop following, so it is not an error.
		if interrupted := ctx.Err() != nil; interrupted && *follow {
			return nil
		}
		return err
	})
}
