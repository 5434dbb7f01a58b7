package plugin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
)

// stateChange implements secret delete, undelete and destroy.
type stateChange struct {
	apply     func(c *uservault.Client, ctx context.Context, path string, versions []int) error
	pastTense string
	// allVersions is true if, with no --version, it changes every version, and not just the current one.
	allVersions bool
	// invalidStates are those of a version that it cannot change.
	invalidStates []uservault.State

	versions       []int
	ignoreNotFound bool
}

func deleteSecretCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	change := &stateChange{
		apply: (*uservault.Client).Delete, pastTense: "deleted", invalidStates: []uservault.State{uservault.Deleted, uservault.Destroyed},
	}
	cmd := change.command(flags, &cobra.Command{
		Use: "delete PATH", Short: "Delete a secret's current version (undelete brings it back)",
		Long: "Delete a secret's current version (undelete brings it back).\n\n" +
			"Its earlier versions can still be read by their numbers. To remove all for good, use secret destroy.",
	})
	cmd.Flags().IntSliceVar(&change.versions, "version", nil, "delete these versions instead")
	cmd.Flags().BoolVar(&change.ignoreNotFound, "ignore-not-found", false, "succeed if there is no such secret, or it is deleted")
	return cmd
}

func newUndelete() *stateChange {
	return &stateChange{
		apply: (*uservault.Client).Undelete, pastTense: "undeleted", invalidStates: []uservault.State{uservault.Readable, uservault.Destroyed},
	}
}

func undeleteSecretCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	change := newUndelete()
	cmd := change.command(flags, &cobra.Command{Use: "undelete PATH", Short: "Bring back a secret's deleted current version"})
	cmd.Flags().IntSliceVar(&change.versions, "version", nil, "bring back these versions instead")
	return cmd
}

func destroySecretCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	change := &stateChange{apply: (*uservault.Client).Destroy, pastTense: "destroyed", allVersions: true}
	cmd := change.command(flags, &cobra.Command{Use: "destroy PATH", Short: "Remove a secret with all its versions, for good"})
	cmd.Flags().IntSliceVar(&change.versions, "version", nil, "destroy only these versions")
	cmd.Flags().BoolVar(&change.ignoreNotFound, "ignore-not-found", false, "succeed if there is no such secret")
	return cmd
}

func (c *stateChange) command(flags *genericclioptions.ConfigFlags, cmd *cobra.Command) *cobra.Command {
	withVault := newVaultUser(cmd, flags)
	cmd.Args = command.Args(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := args[0]
		if err := uservault.CheckPath(path); err != nil {
			return err
		}
		for _, number := range c.versions {
			if number < 1 {
				return fmt.Errorf("--version %d is not a version: they count from 1", number)
			}
		}
		return withVault(func(ctx context.Context, vault *uservault.Client) error {
			report, err := c.run(ctx, vault, path)
			for _, line := range report {
				fmt.Fprintln(cmd.OutOrStdout(), line)
			}
			return err
		})
	}
	return cmd
}

// run looks before it changes anything, because the server reports success for what does not exist.
func (c *stateChange) run(ctx context.Context, vault *uservault.Client, path string) (report []string, err error) {
	versions, done := c.versions, c.pastTense
	kept, err := vault.Versions(ctx, path)
	switch {
	case refusedWith(err, http.StatusForbidden): // the user may not read
		if slices.Contains(c.invalidStates, uservault.Readable) {
			done += ", if it was deleted"
		} else {
			done += ", if it existed"
		}
	case errors.Is(err, uservault.ErrNotFound) && c.ignoreNotFound:
		return nil, nil
	case errors.Is(err, uservault.ErrNotFound):
		return nil, noSuchSecret(path)
	case err != nil:
		return nil, err
	case len(versions) > 0 || !c.allVersions:
		if versions, err = c.choose(path, kept); len(versions) == 0 {
			return nil, err
		}
	}
	if err := c.apply(vault, ctx, path, versions); err != nil {
		return nil, err
	}
	if len(c.versions) == 0 {
		return []string{fmt.Sprintf("secret %s %s", path, done)}, nil
	}
	for _, number := range versions {
		report = append(report, fmt.Sprintf("secret %s version %d %s", path, number, done))
	}
	return report, nil
}

// choose returns the versions to change, of those that a secret keeps.
func (c *stateChange) choose(path string, kept []uservault.Version) (chosen []int, err error) {
	asked := c.versions
	if len(asked) == 0 {
		asked = []int{uservault.Current(kept).Number}
	}
	for _, number := range asked {
		i := slices.IndexFunc(kept, func(v uservault.Version) bool { return v.Number == number })
		switch {
		case i >= 0 && !slices.Contains(c.invalidStates, kept[i].State):
			chosen = append(chosen, number)
		case c.ignoreNotFound:
		case i < 0:
			return nil, fmt.Errorf("%q has no version %d: see kubectl slipway secret versions", path, number)
		case kept[i].State == uservault.Readable:
			return nil, notDeleted(path, number, kept)
		default:
			return nil, unreadable(path, kept[i])
		}
	}
	return chosen, nil
}

// notDeleted is the error for an undelete of a readable version, as after a put that followed the delete.
func notDeleted(path string, number int, kept []uservault.Version) error {
	for _, version := range slices.Backward(kept) {
		if version.State == uservault.Deleted {
			return fmt.Errorf("version %d of %q is not deleted: to bring back the newest that is, run kubectl slipway secret undelete %s --version %d",
				number, path, command.Quote(path), version.Number)
		}
	}
	return fmt.Errorf("%q has no deleted version: see kubectl slipway secret versions", path)
}

// unreadable is the error for a version that has been deleted or destroyed.
func unreadable(path string, version uservault.Version) error {
	advice := "see kubectl slipway secret versions"
	if version.State == uservault.Deleted {
		advice = fmt.Sprintf("to bring it back, run kubectl slipway secret undelete %s --version %d", command.Quote(path), version.Number)
	}
	return fmt.Errorf("version %d of %q is %s: %s", version.Number, path, version.State, advice)
}
