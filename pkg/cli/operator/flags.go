package operator

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/front"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/process/logging"
	"slipway.dev/slipway/pkg/provider"
)

const (
	defaultRetention = 7 * 24 * time.Hour
	// defaultLightSleep outlasts a lunch or a meeting, and frees the memory overnight.
	defaultLightSleep = 4 * time.Hour
)

// sharedProviderFlags returns the provider's flags that "up" has too, and passes on.
func sharedProviderFlags(config *provider.Config) *pflag.FlagSet {
	f := pflag.NewFlagSet("provider", pflag.ContinueOnError)
	addHostFlags(f, config)
	addLimitFlags(f, config)
	addNodeFlags(f, config)
	addStorageFlags(f, config)
	return f
}

func addHostFlags(f *pflag.FlagSet, c *provider.Config) {
	defaults := provider.Defaults()
	f.StringVar(&c.Domain, "domain", "",
		"a domain whose wildcard DNS points to the front; each cluster's endpoint is then <id>.DOMAIN")
	f.DurationVar(&c.KubeconfigLifetime, "kubeconfig-lifetime", defaults.KubeconfigLifetime,
		"how long a Cluster's kubeconfig is valid; its Secret is renewed after two thirds of that time")
	f.DurationVar(&c.CertificateLifetime, "certificate-lifetime", defaults.CertificateLifetime,
		"how long server certificates are valid; they are renewed after two thirds of that time")
	f.Var((*prefixList)(&c.EgressAllow), "egress-allow",
		"private address ranges in which clusters may reach webhooks, OIDC issuers, secret stores and charts")
	f.StringVar(&c.Host.Name, "host-name", "",
		"the name of this host's Host object (default: as last time, else the machine's name)")
	f.Var((*labelSet)(&c.Host.Labels), "host-labels",
		"labels for this host's Host object, which spec.hostSelector matches, such as zone=a,disk=ssd")
	f.StringVar(&c.Monitoring.Address, "metrics-address", "",
		"serve /metrics, /livez and /readyz at this host:port; they need no login, and name every workspace")
	f.IntVar(&c.PauseAfter, "pause-after", defaults.PauseAfter,
		"pause a channel once its new version has failed to start in this many workspaces")
	addComponentFlag(f, components.ESO, &c.ExternalSecrets)
	f.StringVar(&c.ExternalSecretsCRDs, "external-secrets-crds", "",
		"the file of CRDs for the --external-secrets binary (default: that of the pinned release, which Go downloads)")
	addComponentFlag(f, components.Helm, &c.Helm)
}

func addLimitFlags(f *pflag.FlagSet, c *provider.Config) {
	defaults := provider.Defaults()
	f.Int32Var(&c.AuditCaps.MaxSizeMB, "audit-max-size-mb", defaults.AuditCaps.MaxSizeMB,
		"the largest size that a cluster may set for one file of its audit log")
	f.Int32Var(&c.AuditCaps.MaxAgeDays, "audit-max-age-days", defaults.AuditCaps.MaxAgeDays,
		"how many days a cluster may keep the rotated files of its audit log")
	f.Int32Var(&c.AuditCaps.MaxBackups, "audit-max-backups", defaults.AuditCaps.MaxBackups,
		"how many rotated files of its audit log a cluster may keep")
	f.IntVar(&c.MaxConnections, "max-connections", defaults.MaxConnections,
		"how many connections one cluster accepts on the direct route")
	f.IntVar(&c.MaxRequests, "max-requests", defaults.MaxRequests,
		"how many requests and watches one cluster may have open at once")
	f.IntVar(&c.Host.MaxClusters, "max-clusters", 0,
		"how many clusters may be placed on this host, awake or not; 0 means no limit")
	f.IntVar(&c.MaxAwake, "max-awake", defaults.MaxAwake,
		"how many clusters may be awake, or frozen and not paged out; the default depends on the host's memory")
	f.DurationVar(&c.LightSleep, "light-sleep", defaultLightSleep,
		"how long a sleeping cluster stays frozen, before its processes end; 0 ends them at once")
	f.IntVar(&c.MaxSpares, "max-spares", 0,
		"the most frozen spares, however high the demand (default: half of --max-awake, or none with --spares 0)")
	f.IntVar(&c.MaxBoots, "max-boots", defaults.MaxBoots,
		"how many clusters may start at once; the default depends on the host's processors")
	f.IntVar(&c.MaxRolls, "max-rolls", defaults.MaxRolls,
		"how many clusters may roll at once; upgrades that follow a channel get half of them")
	f.IntVar(&c.ClusterMemoryMB, "cluster-memory-mb", defaults.ClusterMemoryMB,
		"the memory limit of one cluster's k3s, External Secrets and keeper together")
	addCgroupFlag(f, &c.Cgroup)
	f.IntVar(&c.K3sGCPercent, "k3s-gc-percent", defaults.K3sGCPercent,
		"GOGC for each idle k3s; a higher value takes more memory and less processor time")
	f.IntVar(&c.MaxImagesMB, "max-images-mb", defaults.MaxImagesMB,
		"the total size of the images that may be loaded into one cluster")
}

func addNodeFlags(f *pflag.FlagSet, c *provider.Config) {
	defaults := provider.Defaults()
	f.StringVar(&c.Nodes.Address, "node-address", "",
		"the IPv4 address at which nodes and pods reach the front; clusters need this or --local-nodes to have nodes")
	f.StringVar(&c.Nodes.Ports, "node-ports", defaults.Nodes.Ports,
		"the range of ports from which each cluster with nodes gets one")
	f.StringVar(&c.Nodes.ClassesFile, "node-classes", "",
		"a file that lists the classes of machine that a NodePool can ask for")
	f.BoolVar(&c.Nodes.Local, "local-nodes", false,
		"run nodes on this machine; this needs root, and gives every tenant control of the machine")
	f.StringVar(&c.Nodes.Manifests, "manifests", "",
		"a folder of manifests to apply to every cluster with nodes")
	f.StringVar(&c.Nodes.K3sManifests, "k3s-manifests", "",
		"the folder of add-on manifests in k3s's source (default: that of the pinned release, which Go downloads)")
}

func addStorageFlags(f *pflag.FlagSet, c *provider.Config) {
	f.StringVar(&c.VaultAddress, "vault-address", "",
		"the URL of your own OpenBao or Vault server; without it, Slipway runs one")
	f.StringVar(&c.VaultTokenFile, "vault-token-file", "",
		"a file with the token for --vault-address; it is read again for each use")
	f.StringVar(&c.VaultCAFile, "vault-ca-file", "",
		"a file with the CA that verifies --vault-address (default: the system's CAs)")
	f.StringVar(&c.Snapshots.Store, "snapshot-store", "",
		"where to keep snapshots: a folder, or s3://BUCKET/PREFIX?endpoint=URL&region=REGION "+
			"(default: as last time, else snapshots in the state folder)")
	f.StringVar(&c.Snapshots.CredentialsFile, "snapshot-credentials-file", "",
		"a file that sets AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for --snapshot-store (default: as last time)")
	f.DurationVar(&c.Snapshots.Retention, "retention", defaultRetention,
		"how long a deleted cluster or vault can be brought back, in hours, such as 72h; 0 keeps nothing")
	addKeyFileFlags(f, &c.Snapshots.KeyFile,
		"the file of the age key that encrypts snapshots, backups, and the keys in clusters' databases "+
			"(default: as last time, else snapshot.key in the state folder)")
	f.StringVar(&c.Datastores.PostgresURLFile, "postgres-url-file", "",
		"a file with the URL of a PostgreSQL server, for a role with CREATEDB and CREATEROLE (default: as last time)")
	f.StringVar((*string)(&c.Datastores.Default), "datastore", "",
		"the datastore of a Cluster that names none: SQLite or Postgres (default: SQLite)")
}

// sharedFrontFlags returns the front's flags that "up" has too, and passes on.
func sharedFrontFlags(config *front.Config) *pflag.FlagSet {
	f := pflag.NewFlagSet("front", pflag.ContinueOnError)
	f.StringVar(&config.TLSCertFile, "tls-cert-file", "",
		"a file with a certificate for the virtual apiserver (default: Slipway's own CA issues one)")
	f.StringVar(&config.TLSKeyFile, "tls-private-key-file", "", "a file with the private key of --tls-cert-file")
	f.Var((*prefixList)(&config.TrustedProxies), "trusted-proxy",
		"the address ranges of proxies, such as kcp, whose X-Forwarded-For header is trusted")
	return f
}

func addLogFormatFlag(f *pflag.FlagSet, processes string) *logging.Format {
	format := logging.Text
	f.Var(&format, "log-format", "text or json, for the logs of "+processes)
	return &format
}

// addKeyFileFlags adds the flag of the installation key, under both of its names.
func addKeyFileFlags(f *pflag.FlagSet, target *string, usage string) {
	f.StringVar(target, "installation-key-file", "", usage)
	f.StringVar(target, "snapshot-key-file", "", "the same as --installation-key-file")
}

func addCgroupFlag(f *pflag.FlagSet, target *string) {
	f.StringVar(target, "cgroup", "",
		"the cgroup folder under which clusters get their limits (default: the provider's own cgroup)")
}

// addSpareFlags adds --spares and --sleeping-spares. Call the function that it returns after they have been parsed.
func addSpareFlags(f *pflag.FlagSet) func() (frozen, sleeping int) {
	frozen := f.Int("spares", 1, "how many spare clusters to keep booted and frozen when there is no demand for more")
	sleeping := f.Int("sleeping-spares", 0,
		"how many more spare clusters to keep in deep sleep (default: twice --spares)")
	return func() (int, int) {
		if !f.Changed("sleeping-spares") {
			return *frozen, 2 * *frozen
		}
		return *frozen, *sleeping
	}
}

// addVaultFlags adds the flags of the vault server that Slipway runs itself.
func addVaultFlags(f *pflag.FlagSet, binary, keyFile *string) {
	addComponentFlag(f, components.Vault, binary)
	f.StringVar(keyFile, "vault-key-file", "",
		"the file of the vault server's unseal key (default: as last time, else vault.key in the state folder)")
}

func addComponentFlag(f *pflag.FlagSet, c components.Component, target *string) {
	fallback := "the one installed with slipway, else one on PATH, else it is built"
	switch c.Name {
	case components.KCP.Name, components.Helm.Name:
		fallback = "Slipway's own build; never one on PATH"
	case components.Vault.Name:
		fallback = "bao or vault on PATH, else Vault is installed from conda-forge"
	}
	f.StringVar(target, c.Name, "", fmt.Sprintf("the %s binary (default: $%s, else %s)", c.Name, c.EnvVar(), fallback))
}

func addCatalogFlag(f *pflag.FlagSet, target *string) {
	f.StringVar(target, "catalog", "",
		"a file that lists k3s versions and channels (default: the version of --k3s is the only one)")
}
