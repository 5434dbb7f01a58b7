package command

import "github.com/spf13/cobra"

// ReportOtherLogins warns that a kubeconfig, which is often written for somebody else, holds more than was just added.
func ReportOtherLogins(cmd *cobra.Command, path string, others int) {
	if others > 0 {
		cmd.PrintErrf("warning: %s also has %d other login(s), which whoever gets the file can use\n", path, others)
	}
}
