package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/kube"
)

type kubeconfigOptions struct {
	*runner
	file, format string
	role         v1alpha1.Role
	ttl          time.Duration
	login        bool
}

func newKubeconfigCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubeconfig NAME",
		Short: "Print a kubeconfig for a cluster",
		Long: `Print a kubeconfig for a cluster. There are three kinds:

  (default)  The admin kubeconfig, from the Cluster's Secret.
  --role     A new Credential, which expires and can be revoked. Its key never leaves this machine.
  --login    Your own kcp login, with the role that kcp gives you.`,
		Example: `  kubectl slipway kubeconfig dev --file dev.kubeconfig
  kubectl slipway kubeconfig dev --role view --ttl 8h --file viewer.kubeconfig`,
		Args: command.Args(1, 1),
	}
	o := &kubeconfigOptions{runner: newRunner(cmd, flags)}
	f := cmd.Flags()
	f.StringVar(&o.file, "file", "-", "write to a `file` that only you can read; - is standard output")
	f.StringVarP(&o.format, "output", "o", "yaml", "print as yaml or json")
	f.StringVar((*string)(&o.role), "role", "", "create a Credential with this role: admin, edit or view")
	f.DurationVar(&o.ttl, "ttl", 0, "with --role, how long the Credential is valid (default 24h)")
	f.BoolVar(&o.login, "login", false, "authenticate with your kcp login, at the Cluster's status.URL")

	o.complete = o.validate
	return o.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		kubeconfig, err := o.fetchOrIssue(ctx, w, o.args[0])
		if err != nil {
			return err
		}
		return o.write(kubeconfig)
	})
}

func (o *kubeconfigOptions) validate() error {
	switch {
	case o.format != "yaml" && o.format != "json":
		return fmt.Errorf("--output %q is not known: give yaml or json", o.format)
	case !slices.Contains([]v1alpha1.Role{"", v1alpha1.RoleAdmin, v1alpha1.RoleEdit, v1alpha1.RoleView}, o.role):
		return fmt.Errorf("--role %q is not known: give admin, edit or view", o.role)
	case o.login && o.role != "":
		return errors.New("--login and --role exclude each other: with --login, kcp decides the role")
	case o.ttl != 0 && o.role == "":
		return errors.New("--ttl needs --role: only a Credential expires")
	}
	if err := validateTTL(o.ttl); err != nil && o.ttl != 0 {
		return err
	}
	if o.file == "-" {
		return nil
	}
	// An existing file is not overwritten blindly, because it could be the user's only kubeconfig for kcp.
	if err := command.CheckReplaceable(o.file, o.args[0], false); err != nil {
		return fmt.Errorf("%w: give another --file", err)
	}
	return nil
}

// fetchOrIssue returns the kind of kubeconfig that the flags select. With --role, it creates a Credential.
func (o *kubeconfigOptions) fetchOrIssue(ctx context.Context, w *workspace, name string) ([]byte, error) {
	cluster, err := w.Clusters.WaitForProvisioned(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case o.login:
		return loginKubeconfig(ctx, w, cluster)
	case o.role != "":
		credential, kubeconfig, err := w.Credentials.Issue(ctx, name, o.role, o.ttl)
		if err == nil {
			o.cmd.PrintErrf("It is valid until %s. To revoke it: kubectl delete credential %s\n",
				credential.Status.ExpiresAt.Format(time.RFC3339), credential.Name)
		}
		return kubeconfig, err
	}

	kubeconfig, err := w.Clusters.AdminKubeconfig(ctx, cluster)
	if err != nil {
		return nil, fmt.Errorf("%w; --login and --role need no Secret", err)
	}
	return kubeconfig, nil
}

func (o *kubeconfigOptions) write(kubeconfig []byte) (err error) {
	if o.format == "json" {
		if kubeconfig, err = yaml.YAMLToJSON(kubeconfig); err != nil {
			return err
		}
		kubeconfig = append(kubeconfig, '\n')
	}
	if o.file == "-" {
		_, err = o.cmd.OutOrStdout().Write(kubeconfig)
		return err
	}

	if err := command.SavePrivate(o.file, kubeconfig); err != nil {
		return err
	}
	o.cmd.PrintErrf("Next: kubectl --kubeconfig %s get namespaces\n", command.Quote(o.file))
	return nil
}

// loginKubeconfig returns a kubeconfig that sends the user's kcp token to a provisioned Cluster's status.URL.
func loginKubeconfig(ctx context.Context, w *workspace, cluster *v1alpha1.Cluster) ([]byte, error) {
	login := w.Config
	if !hasBearerToken(login) {
		return nil, errors.New("your kcp login is not a bearer token, and only kcp can check it: " +
			"use --role for a Credential")
	}
	server, err := w.Clusters.VerifiedServer(ctx, cluster)
	if err != nil {
		return nil, err
	}

	user := &clientcmdapi.AuthInfo{
		TokenFile:    login.BearerTokenFile,
		Exec:         login.ExecProvider,
		AuthProvider: login.AuthProvider,
	}
	if user.TokenFile == "" {
		user.Token = login.BearerToken
	}
	return kube.Kubeconfig(cluster.Name, server, user)
}

// hasBearerToken reports whether a login has a token, or a way to get one.
func hasBearerToken(c *rest.Config) bool {
	return c.BearerToken != "" || c.BearerTokenFile != "" || c.ExecProvider != nil || c.AuthProvider != nil
}
