package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
)

// stateChange implements secret delete, undelete and destroy, which change the state of a secret's versions.
type stateChange struct {
	apply     func(c *uservault.Client, ctx context.Context, path string, versions []int) error
	pastTense string
	// defaultsToAll means that without --version every version changes, and not only the current one.
	defaultsToAll bool
	// invalidStates are the states from which a version cannot make this change.
	invalidStates []uservault.State

	versions       []int
	ignoreNotFound bool
}

func newSecretDeleteCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete PATH",
		Short: "Delete a secret's current version (undelete brings it back)",
		Long: `Delete a secret's current version. kubectl slipway secret undelete brings it back.

Earlier versions can still be read with secret get --version. To remove all versions permanently,
use secret destroy.`,
	}
	change := &stateChange{
		apply:         (*uservault.Client).Delete,
		pastTense:     "deleted",
		invalidStates: []uservault.State{uservault.Deleted, uservault.Destroyed},
	}
	cmd.Flags().IntSliceVar(&change.versions, "version", nil, "delete these versions instead of the current one")
	cmd.Flags().BoolVar(&change.ignoreNotFound, "ignore-not-found", false,
		"succeed if the secret does not exist, or is already deleted")
	return change.attachTo(cmd, flags)
}

func newUndeleteChange() *stateChange {
	return &stateChange{
		apply:         (*uservault.Client).Undelete,
		pastTense:     "undeleted",
		invalidStates: []uservault.State{uservault.Readable, uservault.Destroyed},
	}
}

func newSecretUndeleteCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "undelete PATH", Short: "Bring back a deleted secret"}
	change := newUndeleteChange()
	cmd.Flags().IntSliceVar(&change.versions, "version", nil, "bring back these versions instead of the current one")
	return change.attachTo(cmd, flags)
}

func newSecretDestroyCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "destroy PATH", Short: "Remove a secret and all its versions permanently"}
	change := &stateChange{apply: (*uservault.Client).Destroy, pastTense: "destroyed", defaultsToAll: true}
	cmd.Flags().IntSliceVar(&change.versions, "version", nil, "destroy only these versions")
	cmd.Flags().BoolVar(&change.ignoreNotFound, "ignore-not-found", false, "succeed if the secret does not exist")
	return change.attachTo(cmd, flags)
}

// attachTo makes cmd carry out the change, and returns cmd.
func (c *stateChange) attachTo(cmd *cobra.Command, flags *configFlags) *cobra.Command {
	r := newRunner(cmd, flags)
	cmd.Args = command.Args(1, 1)
	r.complete = func() error {
		for _, number := range c.versions {
			if number < 1 {
				return invalidVersionError(number)
			}
		}
		return uservault.ValidatePath(r.args[0])
	}
	return r.runWithVault(func(ctx context.Context, vault *uservault.Client) error {
		return c.run(ctx, vault, r.args[0], cmd.OutOrStdout())
	})
}

// run makes the change, and prints the result. It reads the secret's versions first, because the server reports success
// even for a secret that does not exist.
func (c *stateChange) run(ctx context.Context, vault *uservault.Client, path string, out io.Writer) error {
	versions, result := c.versions, c.pastTense
	existing, err := vault.Versions(ctx, path)
	switch {
	case uservault.StatusCode(err) == http.StatusForbidden: // the user may still have the right to make the change
		if slices.Contains(c.invalidStates, uservault.Readable) {
			result += ", if it was deleted"
		} else {
			result += ", if it existed"
		}
	case errors.Is(err, uservault.ErrNotFound) && c.ignoreNotFound:
		return nil
	case errors.Is(err, uservault.ErrNotFound):
		return secretNotFoundError(path)
	case err != nil:
		return err
	case len(versions) > 0 || !c.defaultsToAll:
		if versions, err = c.selectVersions(path, existing); len(versions) == 0 {
			return err
		}
	}

	if err := c.apply(vault, ctx, path, versions); err != nil {
		return err
	}
	if len(c.versions) == 0 {
		fmt.Fprintf(out, "secret %s %s\n", path, result)
		return nil
	}
	for _, number := range versions {
		fmt.Fprintf(out, "secret %s version %d %s\n", path, number, result)
	}
	return nil
}

// selectVersions returns the numbers of the versions to change. It fails if one is missing or in an invalid state,
// unless --ignore-not-found skips it.
func (c *stateChange) selectVersions(path string, existing []uservault.Version) (selected []int, _ error) {
	requested := c.versions
	if len(requested) == 0 {
		requested = []int{uservault.Current(existing).Number}
	}
	for _, number := range requested {
		i := slices.IndexFunc(existing, func(v uservault.Version) bool { return v.Number == number })
		switch {
		case i >= 0 && !slices.Contains(c.invalidStates, existing[i].State):
			selected = append(selected, number)
		case c.ignoreNotFound:
		case i < 0:
			return nil, versionNotFoundError(path, number)
		case existing[i].State == uservault.Readable:
			return nil, notDeletedError(path, number, existing)
		default:
			return nil, unreadableVersionError(path, existing[i])
		}
	}
	return selected, nil
}

// notDeletedError returns the error for an undelete of a readable version, as when a put has followed the delete.
func notDeletedError(path string, number int, existing []uservault.Version) error {
	for _, version := range slices.Backward(existing) {
		if version.State == uservault.Deleted {
			return fmt.Errorf("version %d of %q is not deleted: to bring back the newest deleted version, "+
				"run kubectl slipway secret undelete %s --version %d",
				number, path, command.Quote(path), version.Number)
		}
	}
	return fmt.Errorf("%q has no deleted version: see kubectl slipway secret versions", path)
}
