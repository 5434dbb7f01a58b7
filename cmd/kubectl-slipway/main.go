// Command kubectl-slipway is the kubectl plugin for the users of a workspace.
package main

import (
	"os"

	"slipway.dev/slipway/pkg/cli/plugin"
)

func main() { os.Exit(plugin.Main()) }
