package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/usercontext"
	"slipway.dev/slipway/pkg/internal/kube"
)

const usingWorkspace = "Using the workspace %s, in the context %s.\n"

// userKubeconfig is the user's kubeconfig, and the workspace of the context that the flags select in it.
type userKubeconfig struct {
	usercontext.Kubeconfig
	workspace usercontext.Workspace
}

func loadUserKubeconfig(flags *configFlags) (own userKubeconfig, err error) {
	if own.Kubeconfig, err = usercontext.Load(flags.ToRawKubeConfigLoader()); err != nil {
		return own, err
	}
	own.workspace, _, err = usercontext.WorkspaceOf(own.Merged, *flags.Context)
	return own, err
}

type useOptions struct {
	*runner
	loginFlags
	own userKubeconfig
}

func newUseCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "use NAME | - | :WORKSPACE",
		Short: "Switch kubectl to a cluster, or back to its workspace",
		Long: `Add a cluster to your kubeconfig, and switch to it. kubectl slipway keeps acting on its workspace.
Give - to switch back to that workspace, or a path such as :root:team to switch to another.

Without --login or --role, you get the first of these that you may have:

  1. The admin kubeconfig, from the Cluster's Secret. It works while kcp is down.
  2. Your own kcp login, with the role that kcp gives you. It lasts as long as that login.
  3. A Credential with the role admin, for 24 hours.

To renew a context, run the command again.`,
		Example: "  kubectl slipway use dev\n  kubectl get namespaces\n  kubectl slipway use -",
		Args:    command.Args(1, 1),
	}
	o := &useOptions{runner: newRunner(cmd, flags)}
	o.addTo(cmd.Flags())

	o.complete = func() (err error) {
		if o.namesWorkspace() && o.loginFlags != (loginFlags{}) {
			return errors.New("--login, --role and --ttl are for a cluster: leave them out for a workspace")
		}
		if err := o.validate(); err != nil {
			return err
		}
		o.own, err = loadUserKubeconfig(flags)
		return err
	}
	return o.runInWorkspace(func(ctx context.Context, w *workspace) error {
		if o.namesWorkspace() {
			return o.useWorkspace(ctx, w)
		}
		return o.useCluster(ctx, w)
	})
}

func (o *useOptions) namesWorkspace() bool {
	return o.args[0] == "-" || strings.Contains(o.args[0], ":")
}

// useWorkspace switches to w, or to the workspace that the argument names. The way back asks kcp nothing, so that it
// works while kcp is down.
func (o *useOptions) useWorkspace(ctx context.Context, w *workspace) error {
	if o.args[0] != "-" {
		path, err := kube.ParseWorkspace(o.args[0])
		if err != nil {
			return err
		}
		if w, err = w.At(path); err != nil {
			return err
		}
		if _, err := w.WhoAmI(ctx); err != nil {
			return err
		}
	}
	target := o.own.workspace
	target.URL = w.Config.Host
	name, err := o.own.UseWorkspace(ctx, target)
	if err != nil {
		return err
	}
	fmt.Fprintf(o.cmd.OutOrStdout(), usingWorkspace, w.Path, name)
	return nil
}

func (o *useOptions) useCluster(ctx context.Context, w *workspace) error {
	name := trimKind(o.args[0], "cluster")
	if _, err := o.own.First().Check(); err != nil {
		return fmt.Errorf("%w: put a file that you can write first in $KUBECONFIG", err)
	}
	if err := w.CheckBound(ctx, name); err != nil {
		return err
	}
	cluster, err := w.Clusters.WaitForProvisioned(ctx, name)
	if err != nil {
		return err
	}
	login, err := o.chooseLogin(ctx, w, cluster)
	if err != nil {
		return err
	}
	entry, err := login.entry(w, o.own.workspace, cluster)
	if err != nil {
		return err
	}
	loginIsFromFlags := *o.flags.BearerToken != "" || *o.flags.AuthInfoName != ""
	if login.viaKCP && !loginIsFromFlags {
		entry.ShareWorkspaceUser()
	}
	current, err := o.own.Use(ctx, entry)
	if err != nil {
		return err
	}
	fmt.Fprintf(o.cmd.OutOrStdout(), "Using the cluster %s, in the context %s.\n", name, current)
	o.cmd.PrintErrf("%s\nTo go back to %s: kubectl slipway use -\n", describeLogin(login), w.Path)
	if cluster.Spec.Power == v1alpha1.PowerOff {
		o.cmd.PrintErrf("warning: %s is switched off, and refuses requests until its spec.power is Auto or On\n", name)
	}
	return nil
}

// chooseLogin returns the login that the flags select, or else the best that the user may have.
func (o *useOptions) chooseLogin(ctx context.Context, w *workspace, cluster *v1alpha1.Cluster) (clusterLogin, error) {
	switch {
	case o.login:
		return admittedKCPLogin(ctx, w, cluster)
	case o.role != "":
		if saved := o.savedCredential(ctx, w, cluster, o.role); saved != nil && o.ttl == 0 {
			return *saved, nil
		}
		return credentialLogin(w.Credentials.Issue(ctx, cluster.Name, o.role, o.ttl))
	}

	kubeconfig, secretErr := w.Clusters.AdminKubeconfig(ctx, cluster)
	if secretErr == nil {
		return clusterLogin{kubeconfig: kubeconfig}, nil
	}
	hasSecret := meta.IsStatusConditionTrue(cluster.Status.Conditions, v1alpha1.ConditionKubeconfigReady)
	if hasSecret && !apierrors.IsForbidden(secretErr) {
		return clusterLogin{}, fmt.Errorf("%w; --login and --role need no Secret", secretErr)
	}
	login, loginErr := admittedKCPLogin(ctx, w, cluster)
	if loginErr == nil {
		return login, nil
	}
	if saved := o.savedCredential(ctx, w, cluster, v1alpha1.RoleAdmin); saved != nil {
		return *saved, nil
	}
	login, err := credentialLogin(w.Credentials.IssueAdmin(ctx, cluster.Name, fallbackTTL))
	if err != nil {
		return login, fmt.Errorf("you have no way into cluster %s, so ask the workspace's admin for a role: "+
			"its Secret: %w; your kcp login: %w; a Credential: %w", cluster.Name, secretErr, loginErr, err)
	}
	return login, nil
}

// admittedKCPLogin returns the user's kcp login, if the front gives it a role. It asks for a health check, which wakes
// no cluster.
func admittedKCPLogin(ctx context.Context, w *workspace, cluster *v1alpha1.Cluster) (clusterLogin, error) {
	login, err := kcpLogin(ctx, w, cluster)
	if err != nil {
		return login, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(login.kubeconfig)
	if err != nil {
		return login, err
	}
	err = doRequest(ctx, config, http.MethodGet, "/livez", nil, io.Discard)
	// The front checks the role first, so only a user with one learns that a cluster is off or broken.
	if apierrors.IsServiceUnavailable(err) || apierrors.IsInternalError(err) {
		return login, nil
	}
	return login, err
}

// savedCredential returns the Credential that an earlier run has saved, if it has over a third of its life left.
// Otherwise every switch between two clusters would leave one more Credential in the workspace.
func (o *useOptions) savedCredential(
	ctx context.Context, w *workspace, cluster *v1alpha1.Cluster, role v1alpha1.Role,
) *clusterLogin {
	kubeconfig, origin, err := o.own.Get(w.Clusters.ContextName(cluster, string(role)))
	if err != nil || origin == nil || origin.Credential == "" {
		return nil
	}
	credential, err := w.Credentials.Get(ctx, origin.Credential)
	if err != nil || credential.DeletionTimestamp != nil || credential.Status.ExpiresAt == nil ||
		!meta.IsStatusConditionTrue(credential.Status.Conditions, v1alpha1.ConditionReady) ||
		time.Until(credential.Status.ExpiresAt.Time) < credential.Spec.TTL.Duration/3 {
		return nil
	}
	return &clusterLogin{kubeconfig: kubeconfig, credential: credential}
}

// describeLogin tells the user who they are in the cluster, and for how long.
func describeLogin(login clusterLogin) string {
	if login.viaKCP {
		return "It uses your kcp login, with the role that kcp gives you."
	}
	what := "the cluster's shared admin kubeconfig"
	if login.credential != nil {
		what = fmt.Sprintf("the Credential %s, with the role %s", login.credential.Name, login.credential.Spec.Role)
	}
	if config, err := clientcmd.RESTConfigFromKubeConfig(login.kubeconfig); err == nil {
		if chain, err := cert.ParseCertsPEM(config.CertData); err == nil {
			what += ", until " + chain[0].NotAfter.Format(time.RFC3339)
		}
	}
	return "It uses " + what + ". To renew it, run this command again."
}
