// Package operator is the command line of slipway. Its commands parse flags and print. The work is done by the
// packages that they call, including those under internal/.
package operator

import (
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/cli/plugin"
	"slipway.dev/slipway/pkg/internal/nodes/local"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
)

// Main runs the slipway program, and returns its exit code. When called by the name kubectl-slipway, the program is the
// plugin, so that one file is enough for "slipway up".
func Main() int {
	sandbox.Init()
	local.Init()
	if name := filepath.Base(os.Args[0]); name == "kubectl-slipway" || name == command.Completer {
		return plugin.Main()
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	klog.SetSlogLogger(slog.Default())
	return command.Execute(rootCommand())
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "slipway",
		Short: "Hosted k3s control planes for the workspaces of a kcp",
		Long: `Slipway gives the workspaces of a kcp their own k3s control planes. This is the operator's program.
Users create clusters with kubectl slipway.

To try it on this machine, run slipway up. To add it to a kcp that you already have, run slipway install,
and then slipway provider and slipway front on each host. If something does not work, run slipway doctor.`,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applyConfigFile(cmd.Flags()) },
	}
	root.AddCommand(
		upCommand(), downCommand(), statusCommand(), userCommand(),
		installCommand(), uninstallCommand(), providerCommand(), frontCommand(), keeperCommand(),
		backupCommand(), restoreCommand(), recoverCommand(), drainCommand(), keyCommand(), replaceKeepersCommand(),
		componentsCommand(), vaultCommand(), localNodeCommand(), doctorCommand(), command.Version(),
	)
	addConfigFlag(root)
	return root
}
