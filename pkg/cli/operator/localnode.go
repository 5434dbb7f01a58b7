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

type localNodeOptions struct{ driver local.Driver }

func localNodeCommand() *cobra.Command {
	o := &localNodeOptions{}
	cmd := withStateDir(state.At, o.run, &cobra.Command{
		Use:   "local-node create|destroy|list REQUEST",
		Short: "Create, destroy or list nodes on this machine, as a program of the exec driver would",
		Long: `Create, destroy or list nodes on this machine, as a program of the exec driver would. It needs root.

Use it to try the exec driver's contract, or to join a node by hand. REQUEST is the driver's request, in
JSON. create reads the node's cloud-init data from standard input.`,
		Example: `  kubectl slipway join dev --cloud-init | slipway local-node create '{"name":"mine"}'
  slipway local-node destroy '{"name":"mine"}'`,
		Args: command.Args(2, 2),
	})
	cmd.Flags().BoolVar(&o.driver.Offline, "offline", false, "keep the node from pulling images from outside")
	return cmd
}

func (o *localNodeOptions) run(cmd *cobra.Command, dir state.Dir, args []string) (err error) {
	var request driver.Request
	if err := json.Unmarshal([]byte(args[1]), &request); err != nil {
		return fmt.Errorf("the request is not JSON: %w", err)
	}
	o.driver.Dir = dir
	if o.driver.Executable, err = os.Executable(); err != nil {
		return err
	}

	encoder := json.NewEncoder(cmd.OutOrStdout())
	switch args[0] {
	case "create":
		userData, err := io.ReadAll(cmd.InOrStdin())
		if err != nil {
			return err
		}
		machine, err := o.driver.Create(cmd.Context(), request, string(userData))
		if err != nil {
			return err
		}
		return encoder.Encode(machine)
	case "destroy":
		return o.driver.Destroy(cmd.Context(), request)
	case "list":
		machines, err := o.driver.List(cmd.Context(), request)
		if err != nil {
			return err
		}
		return encoder.Encode(driver.List{Machines: machines})
	}
	return fmt.Errorf("%q is not known: give create, destroy or list", args[0])
}
