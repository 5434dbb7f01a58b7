package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func loadCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var forget bool
	cmd := &cobra.Command{
		Use:   "load NAME [IMAGE.tar...]",
		Short: "Give a cluster's present and future nodes the images of an archive",
		Long: `Give a cluster's present and future nodes the images of an archive, and print their names.

It is from docker save or podman save, or in the OCI layout, and may be gzipped. - is standard input.
The nodes pull from their cluster, so imagePullPolicy cannot be Never, and a node that has pulled a tag
gets a newer image of that tag only with Always.`,
		Example: "  docker save app:1 | kubectl slipway load dev -",
		Args:    command.Args(1, -1),
	}
	timeout := timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 && !forget {
			return errors.New("an archive is missing: use " + cmd.UseLine())
		} else if err := checkArchives(args[1:]); err != nil {
			return err
		}
		config, release, err := enterCluster(cmd, flags, timeout, args[0])
		if err != nil {
			return err
		}
		defer release()
		if forget {
			if err := call(cmd.Context(), config, http.MethodDelete, v1alpha1.ImagesPath, nil, io.Discard); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "cluster %s has forgotten its loaded images\n", args[0])
		}
		return load(cmd.Context(), config, args[1:], cmd.InOrStdin(), cmd.OutOrStdout())
	}
	cmd.Flags().BoolVar(&forget, "clear", false, "first forget the images that were loaded earlier")
	return cmd
}

func checkArchives(paths []string) error {
	for _, path := range paths {
		if info, err := os.Stat(path); path != "-" && err != nil {
			return fmt.Errorf("%w: give a file, as from docker save -o FILE IMAGE", err)
		} else if path != "-" && info.IsDir() {
			return fmt.Errorf("%s is a folder: give a tar archive of it", path)
		}
	}
	return nil
}

func load(ctx context.Context, config *rest.Config, paths []string, stdin io.Reader, out io.Writer) error {
	for _, path := range paths {
		archive := stdin
		if path != "-" {
			f, err := os.Open(path)
			if err != nil {
				return err
			}
			archive = f // the request closes it
		}
		if err := call(ctx, config, http.MethodPost, v1alpha1.ImagesPath, archive, out); err != nil {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return nil
}
