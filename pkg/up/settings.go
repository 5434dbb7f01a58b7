package up

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/internal/ports"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

// Settings is the content of up.json. The ports and the CA persist, so that kubeconfigs keep working.
type Settings struct {
	Port    uint16   `json:"port"`
	KCPPort uint16   `json:"kcpPort"`
	KCPCA   pki.Pair `json:"kcpCA"`
	// Flags are the flags of the last successful start.
	Flags Flags `json:"flags,omitzero"`
	// WebhookPort is where the kcp that was last started sends the tokens that it does not know.
	WebhookPort uint16 `json:"webhookPort,omitempty"`
	// KCPBuild identifies the kcp binary that was last started.
	KCPBuild string `json:"kcpBuild,omitempty"`
}

// Flags are the values of the flags that an instance was started with, by name.
type Flags struct {
	// Given came from the command line of that start, or of an earlier start.
	Given map[string]string `json:"given,omitempty"`
	// FromFile came from the settings file that Given names.
	FromFile map[string]string `json:"fromFile,omitempty"`
}

func (s *Settings) kcpURL() string { return "https://" + ports.Loopback(s.KCPPort) }

// kcpConfig returns a client configuration for a workspace of the instance's kcp.
func (s *Settings) kcpConfig(workspace logicalcluster.Path, token string) *rest.Config {
	return &rest.Config{
		Host:            s.kcpURL() + workspace.RequestPath(),
		BearerToken:     token,
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(s.KCPCA.Cert)},
	}
}

// kubeconfig is kcpConfig as a file. name is that of its context, cluster and user.
func (s *Settings) kubeconfig(name string, workspace logicalcluster.Path, token string) ([]byte, error) {
	return kube.Kubeconfig(name, &clientcmdapi.Cluster{
		Server:                   s.kcpURL() + workspace.RequestPath(),
		CertificateAuthorityData: []byte(s.KCPCA.Cert),
	}, &clientcmdapi.AuthInfo{Token: token})
}

const settingsFile = "up.json"

// ReadSettings returns a folder's Settings, or the zero value if no instance has started there.
func ReadSettings(dir state.Dir) (Settings, error) {
	return state.ReadOrZero[Settings](dir.Path(settingsFile))
}

func (s *Settings) save(dir state.Dir) error { return state.Write(dir.Path(settingsFile), s) }

// initSettings reads or creates a folder's Settings, chooses the ports, and saves the result. A requested port of zero
// means no preference. The ports are reserved until ctx ends.
func initSettings(ctx context.Context, dir state.Dir, port, kcpPort uint16) (*Settings, error) {
	s, err := state.Read[Settings](dir.Path(settingsFile))
	if errors.Is(err, os.ErrNotExist) {
		// A new kcp would have none of these clusters, and the provider would stop them all.
		if ids, _ := dir.IDs(); len(ids) > 0 {
			return nil, fmt.Errorf("%s has the clusters of a provider on another kcp: "+
				"run slipway provider, or give another --state-dir", dir)
		}
		s = &Settings{}
		s.KCPCA, err = pki.NewCA("slipway-up-kcp-ca")
	}
	if err != nil {
		return nil, err
	}

	choosePort := func(role state.Role, flag string, saved, requested uint16) (uint16, error) {
		chosen := cmp.Or(requested, saved)
		if dir.IsRunning(role) {
			// The process has outlived a killed supervisor, and is adopted with the port that it has.
			if saved == 0 || chosen != saved {
				return 0, fmt.Errorf("a %s still runs on %s: run slipway down first", role, dir)
			}
			return saved, nil
		}
		if chosen == 0 {
			return ports.ReserveStable(ctx, s.Port, s.KCPPort, port, kcpPort)
		}
		return chosen, reservePort(ctx, chosen, role, flag)
	}
	if s.Port, err = choosePort(state.RoleFront, "--port", s.Port, port); err != nil {
		return nil, err
	}
	if s.KCPPort, err = choosePort(state.RoleKCP, "--kcp-port", s.KCPPort, kcpPort); err != nil {
		return nil, err
	}
	if s.Port == s.KCPPort {
		return nil, fmt.Errorf("the front and kcp cannot share port %d: give another --port or --kcp-port", s.Port)
	}
	return s, s.save(dir)
}

func reservePort(ctx context.Context, port uint16, role state.Role, flag string) error {
	err := ports.Reserve(ctx, port)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("port %d, for the %s, is in use: stop what listens there, or give another %s",
			port, role, flag)
	}
	if err != nil {
		return fmt.Errorf("%w: give another %s", err, flag)
	}
	return nil
}
