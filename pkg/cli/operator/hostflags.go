package operator

import (
	"time"

	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/front"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/process/logging"
	"slipway.dev/slipway/pkg/provider"
)

const defaultRetention = 7 * 24 * time.Hour

// providerSettings are the provider's flags that "up" has too, and passes on.
func providerSettings(config *provider.Config) *pflag.FlagSet {
	f, d := pflag.NewFlagSet("provider", pflag.ContinueOnError), provider.Defaults()
	f.StringVar(&config.Domain, "domain", "", "a domain whose wildcard DNS leads to the front; each cluster's endpoint is then <id>.DOMAIN")
	f.DurationVar(&config.KubeconfigLifetime, "kubeconfig-lifetime", d.KubeconfigLifetime, "how long a Cluster's kubeconfig lasts; its Secret is renewed after two thirds of that")
	f.Var((*ranges)(&config.EgressAllow), "egress-allow", "private address ranges in which clusters may reach webhooks, OIDC issuers and secret stores")
	f.Int32Var(&config.AuditCaps.MaxSizeMB, "audit-max-size-mb", d.AuditCaps.MaxSizeMB, "the cap on the size of one file of a cluster's audit log")
	f.Int32Var(&config.AuditCaps.MaxAgeDays, "audit-max-age-days", d.AuditCaps.MaxAgeDays, "the cap on the age of its rotated files")
	f.Int32Var(&config.AuditCaps.MaxBackups, "audit-max-backups", d.AuditCaps.MaxBackups, "the cap on their number")
	f.IntVar(&config.MaxConnections, "max-connections", d.MaxConnections, "how many connections one cluster takes on the direct route")
	f.IntVar(&config.MaxRequests, "max-requests", d.MaxRequests, "how many requests and watches one cluster has open at once")
	f.IntVar(&config.MaxAwake, "max-awake", d.MaxAwake, "how many clusters are awake at once; the default goes by the host's memory")
	f.IntVar(&config.MaxBoots, "max-boots", d.MaxBoots, "how many start at once; the default goes by its processors")
	f.IntVar(&config.MaxRolls, "max-rolls", d.MaxRolls, "how many roll at once; half of them may be following a channel")
	f.IntVar(&config.ClusterMemoryMB, "cluster-memory-mb", d.ClusterMemoryMB, "the memory limit of one cluster's k3s and External Secrets")
	cgroupFlag(f, &config.Cgroup)
	f.IntVar(&config.K3sGCPercent, "k3s-gc-percent", d.K3sGCPercent, "GOGC for each k3s: more takes more memory, and less processor time")
	f.IntVar(&config.PauseAfter, "pause-after", d.PauseAfter, "in how many workspaces a channel's version may fail to come up before the channel is paused")
	f.DurationVar(&config.CertificateLifetime, "certificate-lifetime", d.CertificateLifetime, "how long servers' certificates last; they are renewed after two thirds of that")
	f.StringVar(&config.Nodes.Address, "node-address", "", "the IPv4 address at which nodes and pods reach the front; without it or --local-nodes, clusters have no nodes")
	f.StringVar(&config.Nodes.Ports, "node-ports", d.Nodes.Ports, "the range from which each cluster with nodes leases a port")
	f.StringVar(&config.Nodes.ClassesFile, "node-classes", "", "a file that lists the kinds of machine that a NodePool can ask for")
	f.BoolVar(&config.Nodes.Local, "local-nodes", false, "run nodes on this machine; it needs root, and gives every tenant this machine")
	f.StringVar(&config.Nodes.Manifests, "manifests", "", "a folder of manifests for every cluster with nodes")
	f.StringVar(&config.Nodes.K3sManifests, "k3s-manifests", "", "the folder of the add-ons in k3s's source (else that of the pinned one, which Go fetches)")
	f.IntVar(&config.MaxImagesMB, "max-images-mb", d.MaxImagesMB, "how much of images one cluster's tenant may load")
	f.StringVar(&config.VaultAddress, "vault-address", "", "the URL of an OpenBao or Vault server to use, in place of a supervised one")
	f.StringVar(&config.VaultTokenFile, "vault-token-file", "", "a file with the token for that server; it is read for each use")
	f.StringVar(&config.VaultCAFile, "vault-ca-file", "", "the authority that verifies that server (else the host's own)")
	f.StringVar(&config.Snapshots.Store, "snapshot-store", "", "a folder, or s3://BUCKET/PREFIX?endpoint=URL&region=REGION (else the one of last time, else snapshots in the state folder)")
	f.StringVar(&config.Snapshots.CredentialsFile, "snapshot-credentials-file", "", "a file that sets AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for that bucket (else the one of last time)")
	f.DurationVar(&config.Snapshots.Retention, "retention", defaultRetention, "how long a deleted cluster or vault can be brought back, in hours, such as 72h; 0 is not at all")
	keyFileFlags(f, &config.Snapshots.KeyFile, "the age key of snapshots, backups, and the keys in clusters' databases (else the one of last time, else snapshot.key in the state folder)")
	f.StringVar(&config.Datastores.PostgresURLFile, "postgres-url-file", "", "a file with the URL of a PostgreSQL server, for a role with CREATEDB and CREATEROLE (else the one of last time)")
	f.StringVar((*string)(&config.Datastores.Default), "datastore", "", "SQLite or Postgres, for a Cluster that names none (default SQLite)")
	f.StringVar(&config.Host.Name, "host-name", "", "the name of this host's Host object (else the one of last time, else the machine's)")
	f.Var((*labelSet)(&config.Host.Labels), "host-labels", "labels to set on that object, for spec.hostSelector, such as zone=a,disk=ssd")
	f.IntVar(&config.Host.MaxClusters, "max-clusters", 0, "how many clusters are placed on this host, awake or not; 0 is no bound")
	f.StringVar(&config.Monitoring.Address, "metrics-address", "", "the host:port of /metrics, /livez and /readyz, which take no login and name every workspace (else there are none)")
	componentFlag(f, components.ESO, &config.ExternalSecrets)
	f.StringVar(&config.ExternalSecretsCRDs, "external-secrets-crds", "", "the bundle of CRDs of that binary's release (else that of the pinned one, which Go fetches)")
	return f
}

func logFormatFlag(f *pflag.FlagSet, whose string) *logging.Format {
	format := logging.Text
	f.Var(&format, "log-format", "text or json, for the logs of "+whose)
	return &format
}

// keyFileFlags adds the flag of the installation key, under both of its names.
func keyFileFlags(f *pflag.FlagSet, target *string, usage string) {
	f.StringVar(target, "installation-key-file", "", usage)
	f.StringVar(target, "snapshot-key-file", "", "the same as --installation-key-file")
}

func cgroupFlag(f *pflag.FlagSet, target *string) {
	f.StringVar(target, "cgroup", "", "the cgroup folder in which clusters get their memory limits (else the provider's own)")
}

// spareFlags returns a function that gives the numbers, once the flags have been read.
func spareFlags(f *pflag.FlagSet, byDefault int) func() (awake, sleeping int) {
	awake := f.Int("spares", byDefault, "how many clusters to keep booted ahead")
	sleeping := f.Int("sleeping-spares", 0, "how many more to keep asleep (default twice --spares)")
	return func() (int, int) {
		if !f.Changed("sleeping-spares") {
			return *awake, 2 * *awake
		}
		return *awake, *sleeping
	}
}

// vaultFlags are those of a supervised vault server.
func vaultFlags(f *pflag.FlagSet, binary, keyFile *string) {
	f.StringVar(binary, components.Vault.Name, "", "the bao or vault binary (else $"+components.Vault.EnvVar()+", else one on PATH, else Vault is installed from conda-forge)")
	f.StringVar(keyFile, "vault-key-file", "", "the file of the vault's unseal key (else the one of last time, else vault.key in the state folder)")
}

// frontSettings are the front's flags that "up" has too, and passes on.
func frontSettings(config *front.Config) *pflag.FlagSet {
	f := pflag.NewFlagSet("front", pflag.ContinueOnError)
	f.StringVar(&config.TLSCertFile, "tls-cert-file", "", "a certificate for the virtual apiserver, in place of one from Slipway's own authority")
	f.StringVar(&config.TLSKeyFile, "tls-private-key-file", "", "its key")
	f.Var((*ranges)(&config.TrustedProxies), "trusted-proxy", "the address ranges of proxies, such as kcp, whose X-Forwarded-For is believed")
	return f
}

// given returns the flags of a set that the user gave, as arguments.
func given(set *pflag.FlagSet) (args []string) {
	set.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			args = append(args, "--"+f.Name+"="+f.Value.String())
		}
	})
	return args
}
