// Command slipway runs hosted k3s control planes for the workspaces of a kcp.
package main

import (
	"os"

	"slipway.dev/slipway/pkg/cli/operator"
)

func main() { os.Exit(operator.Main()) }
