package plugin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/files/kubeconfigfile"
)

type kubeconfigOptions struct {
	*runner
	loginFlags
	file, format string
}

func newKubeconfigCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubeconfig NAME",
		Short: "Print a kubeconfig for a cluster",
		Long: `Print a kubeconfig for a cluster. There are three kinds:

  (default)  The admin kubeconfig, from the Cluster's Secret. If you may not read that, as --role admin.
  --role     A new Credential, which expires and can be revoked. Its key never leaves this machine.
  --login    Your own kcp login, with the role that kcp gives you.

With --file, it is added to what the file has, and becomes the file's current context.`,
		Example: `  kubectl slipway kubeconfig dev --file dev.kubeconfig
  kubectl slipway kubeconfig dev --role view --ttl 8h --file viewer.kubeconfig`,
		Args: command.Args(1, 1),
	}
	o := &kubeconfigOptions{runner: newRunner(cmd, flags)}
	f := cmd.Flags()
	f.StringVar(&o.file, "file", "-", "merge into a `file` that only you can read; - is standard output")
	f.StringVarP(&o.format, "output", "o", "yaml", "print as yaml or json")
	o.addTo(f)

	o.complete = o.validate
	return o.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		cluster, err := w.Clusters.WaitForProvisioned(ctx, o.args[0])
		if err != nil {
			return err
		}
		login, err := o.fetchOrIssue(ctx, w, cluster)
		if err != nil {
			return err
		}
		if credential := login.credential; credential != nil {
			cmd.PrintErrf("It is valid until %s. To revoke it, run in the workspace: kubectl delete credential %s\n",
				credential.Status.ExpiresAt.Format(time.RFC3339), credential.Name)
		}
		if o.file == "-" {
			return o.printKubeconfig(login.kubeconfig)
		}
		return o.merge(w, cluster, login)
	})
}

func (o *kubeconfigOptions) validate() error {
	if o.format != "yaml" && o.format != "json" {
		return fmt.Errorf("--output %q is not known: give yaml or json", o.format)
	}
	if err := o.loginFlags.validate(); err != nil || o.file == "-" {
		return err
	}
	existing, err := (kubeconfigfile.File{Path: o.file}).Check()
	if err != nil {
		return fmt.Errorf("%w: give another --file", err)
	}
	// A file for a lesser role is usually handed to someone else, who would get every login in it.
	if o.role == v1alpha1.RoleEdit || o.role == v1alpha1.RoleView {
		for name, login := range existing.AuthInfos {
			if role := roleOf(login); role != o.role && role != v1alpha1.RoleView {
				return fmt.Errorf("%s has the login %q, which may allow more than the role %s: "+
					"give another --file, or run kubectl slipway use --role", o.file, name, o.role)
			}
		}
	}
	return nil
}

// roleOf returns the role of a Credential's login, or "" for any other login.
func roleOf(login *clientcmdapi.AuthInfo) v1alpha1.Role {
	chain, err := cert.ParseCertsPEM(login.ClientCertificateData)
	if err != nil {
		return ""
	}
	for _, role := range roles {
		if slices.Equal(chain[0].Subject.Organization, []string{v1alpha1.Role(role).Group()}) {
			return v1alpha1.Role(role)
		}
	}
	return ""
}

// fetchOrIssue returns the kind of login that the flags select. It may create a Credential.
func (o *kubeconfigOptions) fetchOrIssue(
	ctx context.Context, w *workspace, cluster *v1alpha1.Cluster,
) (clusterLogin, error) {
	switch {
	case o.login:
		return kcpLogin(ctx, w, cluster)
	case o.role != "":
		return credentialLogin(w.Credentials.Issue(ctx, cluster.Name, o.role, o.ttl))
	}

	kubeconfig, secretErr := w.Clusters.AdminKubeconfig(ctx, cluster)
	if secretErr == nil {
		return clusterLogin{kubeconfig: kubeconfig}, nil
	}
	if !apierrors.IsForbidden(secretErr) {
		return clusterLogin{}, fmt.Errorf("%w; --login and --role need no Secret", secretErr)
	}
	login, err := credentialLogin(w.Credentials.IssueAdmin(ctx, cluster.Name, fallbackTTL))
	if err != nil {
		return login, fmt.Errorf("you may not read the Secret %s, and got no Credential (%w): try --login",
			cluster.KubeconfigSecret(), err)
	}
	o.cmd.PrintErrf("You may not read the Secret %s, so this is a new Credential.\n", cluster.KubeconfigSecret())
	return login, nil
}

func (o *kubeconfigOptions) printKubeconfig(kubeconfig []byte) (err error) {
	if o.format == "json" {
		if kubeconfig, err = yaml.YAMLToJSON(kubeconfig); err != nil {
			return err
		}
		kubeconfig = append(kubeconfig, '\n')
	}
	_, err = o.cmd.OutOrStdout().Write(kubeconfig)
	return err
}

// merge adds a login to --file, as its current context.
func (o *kubeconfigOptions) merge(w *workspace, cluster *v1alpha1.Cluster, login clusterLogin) error {
	own, err := loadUserKubeconfig(o.flags)
	if err != nil {
		return err
	}
	entry, err := login.entry(w, own.workspace, cluster)
	if err != nil {
		return err
	}
	var logins int
	file := kubeconfigfile.File{Path: o.file, JSON: o.format == "json"}
	err = file.Edit(o.cmd.Context(), func(config *clientcmdapi.Config) {
		config.CurrentContext = entry.AddTo(config)
		logins = len(config.AuthInfos)
	})
	if err != nil {
		return err
	}
	if logins > 1 {
		o.cmd.PrintErrf("%s now has %d logins, which whoever gets the file can use.\n", o.file, logins)
	}
	o.cmd.PrintErrf("Next: kubectl --kubeconfig %s get namespaces\n", command.Quote(o.file))
	return nil
}
