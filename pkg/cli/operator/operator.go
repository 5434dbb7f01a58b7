// Package operator is the command line of slipway.
package operator

import (
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/cli/plugin"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/nodes/local"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
)

// Main is all of the slipway program, and returns its exit code. Called by the name
// kubectl-slipway, it is the plugin, so that one file is enough for "slipway up".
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
	}
	root.AddCommand(
		upCommand(), downCommand(), statusCommand(),
		installCommand(), uninstallCommand(), providerCommand(), frontCommand(), keeperCommand(),
		backupCommand(), restoreCommand(), recoverCommand(), drainCommand(), keyCommand(), replaceKeepersCommand(),
		componentsCommand(), vaultCommand(), localNodeCommand(), doctorCommand(), command.Version(),
	)
	addConfigFlags(root)
	return root
}

func stateDirFlag(flags *pflag.FlagSet, target *string) {
	flags.StringVar(target, "state-dir", defaultStateDir(), "the folder of all state (or $SLIPWAY_STATE_DIR)")
}

func defaultStateDir() string {
	if dir := os.Getenv("SLIPWAY_STATE_DIR"); dir != "" {
		return dir
	}
	if base := os.Getenv("XDG_STATE_HOME"); base != "" {
		return filepath.Join(base, "slipway")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "state", "slipway")
	}
	return ""
}

func componentFlag(flags *pflag.FlagSet, c components.Component, target *string) {
	flags.StringVar(target, c.Name, "", "the "+c.Name+" binary (else $"+c.EnvVar()+", else the one installed with slipway, else on PATH, else it is built)")
}

func kcpFlag(flags *pflag.FlagSet, target *string) {
	flags.StringVar(target, components.KCP.Name, "",
		"the kcp binary (else $"+components.KCP.EnvVar()+", else Slipway's own build, and never one on PATH)")
}

func catalogFlag(flags *pflag.FlagSet, target *string) {
	flags.StringVar(target, "catalog", "", "a file that lists k3s versions and channels (else there is one version, that of --k3s)")
}
