package operator

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/nodes/local"
	"slipway.dev/slipway/pkg/internal/state"
)

func localNodeCommand() *cobra.Command {
	var (
		stateDir string
		machines local.Driver
	)
	cmd := &cobra.Command{
		Use:   "local-node create|destroy|list REQUEST",
		Short: "Make a node on this machine, as a program of the exec driver would",
		Long: `Make a node on this machine, as a program of the exec driver would. It needs root.

It is a way to try that contract, and to try joining a node by hand.`,
		Example: `  kubectl slipway join dev --cloud-init | slipway local-node create '{"name":"mine"}'
  slipway local-node destroy '{"name":"mine"}'`,
		Args: command.Args(2, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var request driver.Request
			if err := json.Unmarshal([]byte(args[1]), &request); err != nil {
				return fmt.Errorf("the request is not JSON: %w", err)
			}
			if machines.Dir, err = state.At(stateDir); err != nil {
				return err
			}
			if machines.Executable, err = os.Executable(); err != nil {
				return err
			}
			answer, err := askDriver(cmd, machines, args[0], request)
			if err != nil || answer == nil {
				return err
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(answer)
		},
	}
	stateDirFlag(cmd.Flags(), &stateDir)
	cmd.Flags().BoolVar(&machines.Offline, "offline", false, "keep the node from pulling images from outside")
	return cmd
}

func askDriver(cmd *cobra.Command, machines driver.Driver, verb string, request driver.Request) (answer any, err error) {
	switch verb {
	case "create":
		userData, err := io.ReadAll(cmd.InOrStdin())
		if err != nil {
			return nil, err
		}
		return machines.Create(cmd.Context(), request, string(userData))
	case "destroy":
		return nil, machines.Destroy(cmd.Context(), request)
	case "list":
		all, err := machines.List(cmd.Context(), request)
		return driver.List{Machines: all}, err
	}
	return nil, fmt.Errorf("%q is not known: give create, destroy or list", verb)
}
