package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/portforward"
	"slipway.dev/slipway/pkg/internal/client/webhookcert"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
)

type forwardOptions struct {
	*runner
	certDir string

	ports   []portforward.Port
	targets []tunnel.Target
}

func newForwardCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward NAME PORT...",
		Short: "Let a cluster's webhooks and Services reach ports on this machine",
		Long: `Let a cluster's apiserver reach ports on this machine, until you press Ctrl-C. So an operator can run
in your editor, and serve its webhooks to a cluster that has no nodes. Each PORT is one of:

  NAMESPACE/SERVICE:PORT   for a webhook or an APIService that names the Service, and for its proxy path
  HOST:PORT                for a webhook whose URL has that host and port
  PORT                     the same, for localhost and 127.0.0.1

Calls go to the same port on localhost, unless you add =LOCAL_PORT or =LOCAL_HOST:LOCAL_PORT. The
cluster can reach no other port. forward needs the role admin, and reconnects by itself.

With --cert-dir, forward writes a serving certificate to tls.crt and tls.key in that folder. It adds the
certificate's CA to the caBundle of everything that calls a PORT, also if you apply that later.`,
		Example: "  kubectl slipway forward dev my-system/my-webhook-service:443=9443 --cert-dir certs",
		Args:    command.Args(2, -1),
	}
	o := &forwardOptions{runner: newRunner(cmd, flags)}
	cmd.Flags().Lookup("timeout").Usage = "how long to wait to connect, or to reconnect; 0 means no limit"
	cmd.Flags().StringVar(&o.certDir, "cert-dir", "",
		"keep a serving certificate in this `folder`, and make the cluster trust it")
	o.complete = o.parsePorts
	return o.runInBoundWorkspace(o.run)
}

// run uses setupCtx only to get an admin's config.
func (o *forwardOptions) run(setupCtx context.Context, w *workspace) error {
	cluster, err := w.Clusters.WaitForProvisioned(setupCtx, o.args[0])
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(o.cmd.Context())
	defer cancel(nil)
	// A deleted cluster is just unreachable, as in an outage, so only kcp can say that it will not come back.
	go func() {
		if w.Clusters.WaitForDeletion(ctx, cluster) == nil {
			cancel(fmt.Errorf("the forward has ended: cluster %s has been deleted", cluster.Name))
		}
	}()

	err = o.withAdminConfig(setupCtx, w, cluster, func(config *rest.Config) error { return o.forward(ctx, config) })
	select {
	case <-o.cmd.Context().Done():
		return nil // Ctrl-C is the normal way to stop
	default:
		return cmp.Or(context.Cause(ctx), err)
	}
}

func (o *forwardOptions) parsePorts() error {
	for _, arg := range o.args[1:] {
		port, err := portforward.ParsePort(arg)
		if err != nil {
			return fmt.Errorf("%q: %w: use %s", arg, err, portforward.Syntax)
		}
		o.ports, o.targets = append(o.ports, port), append(o.targets, port.Target)
	}
	return tunnel.ValidateTargets(o.targets)
}

func (o *forwardOptions) forward(ctx context.Context, config *rest.Config) error {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	forward, err := o.start(ctx, config, client)
	if err != nil {
		return err
	}

	// Only now are the ports known to be this process's, so a refused forward never replaces another's CA.
	if o.certDir != "" {
		if err := o.provideCertificate(ctx, client); err != nil {
			return errors.Join(fmt.Errorf("--cert-dir: %w", err), forward.Stop())
		}
	}
	for _, port := range o.ports {
		fmt.Fprintf(o.cmd.OutOrStdout(), "forwarding %s to %s\n", port.Target, port.Local)
	}
	select {
	case <-ctx.Done():
	case <-forward.Done():
	}
	return forward.Stop()
}

func (o *forwardOptions) start(
	ctx context.Context, config *rest.Config, client dynamic.Interface,
) (*portforward.Forward, error) {
	ctx, cancel := o.withTimeout(ctx)
	defer cancel()
	for i := range o.ports {
		if port := &o.ports[i]; port.IsService() {
			if err := port.ResolveService(ctx, client); err != nil {
				return nil, fmt.Errorf("%s: %w", port.Target, err)
			}
		}
	}
	return portforward.Start(ctx, portforward.Config{
		Cluster: config, Ports: o.ports, ReconnectTimeout: o.timeout, Log: o.log,
	})
}

// provideCertificate writes the certificate, and keeps its CA in the cluster's caBundles until ctx ends.
func (o *forwardOptions) provideCertificate(ctx context.Context, client dynamic.Interface) error {
	ca, err := webhookcert.Ensure(o.certDir, o.targets)
	if err != nil {
		return err
	}
	injector := &webhookcert.Injector{Client: client, Targets: o.targets, CA: ca, Log: o.log}
	injector.Start(ctx)
	syncCtx, cancel := o.withTimeout(ctx)
	defer cancel()
	return injector.WaitForSync(syncCtx)
}

// log prints a message, which may quote the cluster.
func (o *forwardOptions) log(message string) { o.cmd.PrintErrln(escapeLine(message)) }
