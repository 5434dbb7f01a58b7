package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func newLoadCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "load NAME [IMAGE.tar...]",
		Short: "Load container images into a cluster, without a registry",
		Long: `Load container images into a cluster, without a registry, and print their names. Every node can then
pull them, including nodes that join later.

Each file is a tar archive from docker save or podman save, or of an OCI layout. It may be gzipped.
Give - to read standard input.

Nodes pull these images from the cluster, so imagePullPolicy must not be Never. If you load a newer
image under the same tag, a node that has the older one pulls it only with imagePullPolicy: Always.`,
		Example: "  docker save app:1 | kubectl slipway load dev -",
		Args:    command.Args(1, -1),
	}
	r := newRunner(cmd, flags)
	clearFirst := cmd.Flags().Bool("clear", false, "first remove the images that were loaded earlier")

	r.complete = func() error {
		if len(r.args) == 1 && !*clearFirst {
			return errors.New("an archive is missing: use " + cmd.UseLine())
		}
		return validateArchives(r.args[1:])
	}
	return r.runAsClusterAdmin(func(config *rest.Config) error {
		ctx := cmd.Context()
		if *clearFirst {
			if err := doRequest(ctx, config, http.MethodDelete, v1alpha1.ImagesPath, nil, io.Discard); err != nil {
				return err
			}
			cmd.PrintErrf("removed the loaded images of cluster %s\n", r.args[0])
		}
		return loadArchives(ctx, config, r.args[1:], cmd.InOrStdin(), cmd.OutOrStdout())
	})
}

func validateArchives(paths []string) error {
	for _, path := range paths {
		if path == "-" {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return fmt.Errorf("%w: give a file, such as one from docker save -o FILE IMAGE", err)
		}
		if info.IsDir() {
			return fmt.Errorf("%s is a folder: give a tar archive of it", path)
		}
	}
	return nil
}

func loadArchives(ctx context.Context, config *rest.Config, paths []string, stdin io.Reader, out io.Writer) error {
	for _, path := range paths {
		archive := stdin
		if path != "-" {
			f, err := os.Open(path)
			if err != nil {
				return err
			}
			archive = f // the request closes it
		}
		if err := doRequest(ctx, config, http.MethodPost, v1alpha1.ImagesPath, archive, out); err != nil {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return nil
}
