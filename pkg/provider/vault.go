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

// vaultServer checks the settings of the vault server, and makes no request.
func (c *Config) vaultServer() (server vaults.Server, err error) {
	if c.VaultAddress != "" {
		server.External, err = c.externalVault()
		return server, err
	}
	if c.VaultTokenFile != "" || c.VaultCAFile != "" {
		return server, errors.New("--vault-token-file and --vault-ca-file are for an external server: give its --vault-address")
	}
	// A flag that is forgotten once must not move every workspace to an empty server.
	if server.External = state.Dir(c.StateDir).ExternalVault(); server.External != nil {
		if c.Vault != "" || c.VaultKeyFile != "" {
			err = fmt.Errorf("this host uses the vault server at %s: to supervise one instead, run slipway vault reset", server.External.URL)
		}
		return server, err
	}
	server = vaults.Server{Binary: c.Vault, Progress: c.Progress}
	if _, err = components.Vault.Find(c.Vault); err == nil && c.VaultKeyFile != "" {
		server.KeyFile, err = filepath.Abs(c.VaultKeyFile)
	}
	return server, err
}

func (c *Config) externalVault() (*state.VaultServer, error) {
	if c.Vault != "" || c.VaultKeyFile != "" {
		return nil, errors.New("--vault and --vault-key-file are for a supervised server: leave them out with --vault-address")
	}
	address, err := url.Parse(c.VaultAddress)
	if err != nil || address.Host == "" || address.User != nil || address.RawQuery != "" || (address.Scheme != "https" && address.Scheme != "http") {
		return nil, fmt.Errorf("--vault-address %q is not a URL such as https://vault.example.com:8200", c.VaultAddress)
	}
	if ip, _ := netip.ParseAddr(address.Hostname()); address.Scheme == "http" && !ip.IsLoopback() && address.Hostname() != "localhost" {
		return nil, fmt.Errorf("--vault-address %s would send secrets in the clear: use https, or a loopback address", c.VaultAddress)
	}
	if c.VaultTokenFile == "" {
		return nil, errors.New("--vault-token-file is missing: give a file with a token for the server at --vault-address")
	}
	server := &state.VaultServer{URL: c.VaultAddress}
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
