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
	o := newLogOptions(cmd, flags)
	externalSecrets := cmd.Flags().Bool("external-secrets", false, "print the log of External Secrets instead")

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *externalSecrets {
			return o.print(args[0], v1alpha1.ExternalSecretsLogPath)
		}
		return o.print(args[0], v1alpha1.ControlPlaneLogPath)
	}
	return cmd
}

func newAuditCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit NAME",
		Short: "Print a cluster's audit log, as one JSON event per line",
		Args:  command.Args(1, 1),
	}
	o := newLogOptions(cmd, flags)
	cmd.RunE = func(_ *cobra.Command, args []string) error { return o.print(args[0], v1alpha1.AuditLogPath) }
	return cmd
}

// logOptions is shared by logs and audit.
type logOptions struct {
	*runner
	tail   int
	follow bool
}

func newLogOptions(cmd *cobra.Command, flags *configFlags) *logOptions {
	o := &logOptions{runner: newRunner(cmd, flags)}
	cmd.Flags().IntVar(&o.tail, "tail", -1, "print only this many of the last lines; -1 means all")
	cmd.Flags().BoolVarP(&o.follow, "follow", "f", false, "keep printing new lines as they are written")
	return o
}

func (o *logOptions) print(clusterName, path string) error {
	ctx := o.cmd.Context()
	query := url.Values{"tail": {strconv.Itoa(o.tail)}, "follow": {strconv.FormatBool(o.follow)}}
	return o.asClusterAdmin(clusterName, func(config *rest.Config) error {
		err := doRequest(ctx, config, http.MethodGet, path+"?"+query.Encode(), nil, o.cmd.OutOrStdout())
		// Ctrl-C is the normal way to stop following, so it is no error.
		if interrupted := ctx.Err() != nil; interrupted && o.follow {
			return nil
		}
		return err
	})
}
