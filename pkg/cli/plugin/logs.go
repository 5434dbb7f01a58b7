package plugin

import (
	"net/url"
	"strconv"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func logsCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var eso bool
	cmd := logCommand(flags, "logs", "Print a cluster's control-plane log", func() string {
		if eso {
			return v1alpha1.ExternalSecretsLogPath
		}
		return v1alpha1.ControlPlaneLogPath
	})
	cmd.Flags().BoolVar(&eso, "external-secrets", false, "print the log of its External Secrets instead")
	return cmd
}

func auditCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	return logCommand(flags, "audit", "Print a cluster's audit log, an event in JSON on each line", func() string { return v1alpha1.AuditLogPath })
}

func logCommand(flags *genericclioptions.ConfigFlags, verb, short string, path func() string) *cobra.Command {
	var (
		tail   int
		follow bool
	)
	cmd := &cobra.Command{Use: verb + " NAME", Short: short, Args: command.Args(1, 1)}
	timeout := timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		config, release, err := enterCluster(cmd, flags, timeout, args[0])
		if err != nil {
			return err
		}
		defer release()
		query := url.Values{"tail": {strconv.Itoa(tail)}, "follow": {strconv.FormatBool(follow)}}
		if err := download(cmd.Context(), config, path()+"?"+query.Encode(), cmd.OutOrStdout()); !follow || cmd.Context().Err() == nil {
			return err
		}
		return nil // Ctrl-C is how following ends
	}
	cmd.Flags().IntVar(&tail, "tail", -1, "print only this many of the last lines; -1 is all")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing what is written later")
	return cmd
}
