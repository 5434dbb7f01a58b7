package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/kube"
)

type kubeconfigOptions struct {
	file, format, role string
	ttl                time.Duration
	login              bool
}

func kubeconfigCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var o kubeconfigOptions
	cmd := &cobra.Command{
		Use:   "kubeconfig NAME",
		Short: "Print a kubeconfig for a Cluster",
		Long: `Print a kubeconfig for a Cluster.

By default it is the admin's, from the Cluster's Secret. With --role it is that of a new Credential,
whose key is made here. With --login it holds your kcp login, and has the role that kcp gives you.`,
		Args: command.Args(1, 1),
	}
	timeout := timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := o.validate(args[0]); err != nil {
			return err
		}
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		w, err := enterBound(ctx, flags, args[0])
		if err != nil {
			return err
		}
		content, err := o.fetch(ctx, w, args[0], cmd.ErrOrStderr())
		if err == nil && o.format == "json" {
			content, err = yaml.YAMLToJSON(content)
			content = append(content, '\n')
		}
		if err != nil {
			return err
		}
		if o.file == "-" {
			_, err = cmd.OutOrStdout().Write(content)
			return err
		}
		if err := command.SavePrivate(o.file, content); err != nil {
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Next: kubectl --kubeconfig %s get namespaces\n", command.Quote(o.file))
		return nil
	}
	f := cmd.Flags()
	f.StringVar(&o.file, "file", "-", "write it to a `file` that only you can read")
	f.StringVarP(&o.format, "output", "o", "yaml", "yaml or json")
	f.StringVar(&o.role, "role", "", "create a Credential with this role: admin, edit or view")
	f.DurationVar(&o.ttl, "ttl", 0, "how long that Credential lasts (default 24h)")
	f.BoolVar(&o.login, "login", false, "use your kcp login, at the Cluster's status.URL")
	return cmd
}

func (o kubeconfigOptions) validate(name string) error {
	switch role := v1alpha1.Role(o.role); {
	case o.format != "yaml" && o.format != "json":
		return fmt.Errorf("--output %q is not known: give yaml or json", o.format)
	case role != "" && role != v1alpha1.RoleAdmin && role != v1alpha1.RoleEdit && role != v1alpha1.RoleView:
		return fmt.Errorf("--role %q is not known: give admin, edit or view", role)
	case o.login && role != "":
		return errors.New("--login and --role exclude each other: with --login, kcp decides the role")
	case o.ttl != 0 && role == "":
		return errors.New("--ttl needs --role: only a Credential has one")
	case o.ttl != 0 && checkTTL(o.ttl) != nil:
		return checkTTL(o.ttl)
	case o.file == "-":
		return nil
	}
	// The file could be the user's one way into kcp.
	if err := command.CheckReplaceable(o.file, name, false); err != nil {
		return fmt.Errorf("%w: give another --file", err)
	}
	return nil
}

func (o kubeconfigOptions) fetch(ctx context.Context, w workspace, name string, notes io.Writer) ([]byte, error) {
	cluster, err := w.Provisioned(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case o.login:
		user, err := tokenLogin(w.Config)
		if err != nil {
			return nil, err
		}
		return w.loginKubeconfig(ctx, cluster, user)
	case o.role != "":
		credential, content, err := w.NewCredential(ctx, name, v1alpha1.Role(o.role), o.ttl)
		if err == nil {
			fmt.Fprintf(notes, "It is valid until %s. To revoke it: kubectl delete credential %s\n", credential.Status.ExpiresAt.Format(time.RFC3339), credential.Name)
		}
		return content, err
	}
	content, err := w.OwnKubeconfig(ctx, cluster)
	if err != nil {
		return nil, fmt.Errorf("%w; --login and --role need no Secret", err)
	}
	return content, nil
}

// loginKubeconfig returns a kubeconfig that sends a kcp login to a provisioned Cluster's status.URL.
func (w workspace) loginKubeconfig(ctx context.Context, cluster *v1alpha1.Cluster, user *clientcmdapi.AuthInfo) ([]byte, error) {
	server, err := w.ClusterServer(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return kube.Kubeconfig(cluster.Name, server, user)
}

// tokenLogin returns the part of a kcp login that yields a bearer token.
func tokenLogin(config *rest.Config) (*clientcmdapi.AuthInfo, error) {
	user := &clientcmdapi.AuthInfo{TokenFile: config.BearerTokenFile, Exec: config.ExecProvider, AuthProvider: config.AuthProvider}
	if user.TokenFile == "" {
		user.Token = config.BearerToken
	}
	if user.Token == "" && user.TokenFile == "" && user.Exec == nil && user.AuthProvider == nil {
		return nil, errors.New("your kcp login is not a bearer token, and only kcp can check it: use --role for a Credential")
	}
	return user, nil
}
