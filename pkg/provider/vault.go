package provider

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"

	certutil "k8s.io/client-go/util/cert"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/files/textfile"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/vaults"
)

// vaultServer validates the settings of the vault server, without making a request.
func (c *Config) vaultServer() (server vaults.Server, err error) {
	wantsSupervised := c.Vault != "" || c.VaultKeyFile != ""
	if c.VaultAddress != "" {
		if wantsSupervised {
			return server, errors.New("--vault and --vault-key-file are for a supervised server: " +
				"leave them out with --vault-address")
		}
		server.External, err = c.externalVault()
		return server, err
	}
	if c.VaultTokenFile != "" || c.VaultCAFile != "" {
		return server, errors.New("--vault-token-file and --vault-ca-file are for an external server: " +
			"give its --vault-address")
	}

	// A flag that is forgotten once must not move every workspace to an empty server.
	if server.External = state.Dir(c.StateDir).ExternalVault(); server.External != nil {
		if wantsSupervised {
			return server, fmt.Errorf("this host uses the vault server at %s: "+
				"to supervise one instead, run slipway vault reset", server.External.URL)
		}
		return server, nil
	}

	server = vaults.Server{Binary: c.Vault, Progress: c.Progress}
	if _, err = components.Vault.Find(c.Vault); err == nil && c.VaultKeyFile != "" {
		server.KeyFile, err = filepath.Abs(c.VaultKeyFile)
	}
	return server, err
}

func (c *Config) externalVault() (server *state.VaultServer, err error) {
	if err := checkVaultAddress(c.VaultAddress); err != nil {
		return nil, err
	}
	if c.VaultTokenFile == "" {
		return nil, errors.New("--vault-token-file is missing: " +
			"give a file with a token for the server at --vault-address")
	}
	server = &state.VaultServer{URL: c.VaultAddress}
	if server.TokenFile, err = filepath.Abs(c.VaultTokenFile); err == nil {
		_, err = vault.ReadSecretFile(server.TokenFile)
	}
	if err != nil {
		return nil, fmt.Errorf("--vault-token-file: %w", err)
	}

	if c.VaultCAFile == "" {
		return server, nil
	}
	if server.CA, err = textfile.Read(c.VaultCAFile); err == nil {
		_, err = certutil.ParseCertsPEM([]byte(server.CA))
	}
	if err != nil {
		return nil, fmt.Errorf("--vault-ca-file: %w", err)
	}
	return server, nil
}

func checkVaultAddress(address string) error {
	u, err := url.Parse(address)
	isHTTP := err == nil && (u.Scheme == "https" || u.Scheme == "http")
	if !isHTTP || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return fmt.Errorf("--vault-address %q is not a URL such as https://vault.example.com:8200", address)
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && !ip.IsLoopback() && u.Hostname() != "localhost" {
		return fmt.Errorf("--vault-address %s would send secrets in the clear: use https, or a loopback address",
			address)
	}
	return nil
}
