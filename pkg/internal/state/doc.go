// Package state defines what a host keeps on disk. The provider, the front and the keepers share no memory, and
// exchange their state through these files.
//
// # Layout
//
// The second column names the writer of each file. Other packages keep further files in the state folder, such as the
// kcp, the settings and the kubeconfigs of "slipway up".
//
//	run/<role>.lock            that role   held while the role's process runs
//	run/<role>.sock            that role   keepers call the provider here, and a front calls the old front and "up"
//	run/recovery.sock          provider    receives the requests of slipway recover
//	run/provider-http.sock     provider    receives transfers of snapshots, and admission requests, from the front
//	run/metrics.json           provider    the URL of the metrics
//	run/capacity.json          provider    the host's limits and cgroups, for slipway doctor
//	run/reports.sock           provider    receives the keepers' metrics
//	run/health.sock            provider    serves the health checks
//	run/front-metrics.sock     front       serves the front's metrics to the provider
//	run/awake/, boots/, rolls/ keepers     see package permits
//	run/processors/            keepers     the same
//	run/vault-changes/<name>   see below   exists from a write to a Vault until the provider has seen it
//	logs/<role>.log            that role   see package supervisor
//	host.json                  provider    what the front and the keepers need to know of the host
//	operator-ca.pem            front       the CA of --tls-cert-file, for kubeconfigs and for kcp's webhook
//	channels.json              provider    the failed updates of each channel
//	restoring                  restore     exists while a backup is being unpacked
//	access-cutoff.json         restore     when a restore of kcp revoked the Credentials in it
//	k3s/<version>/k3s          provider    the binaries that clusters run
//	eso/                       provider    the binaries and CRDs of External Secrets
//	helm/helm                  provider    the program that installs templates' content
//	addons/<revision>.json     provider    the manifests of the add-ons
//	vault.json                 provider    the vault server's address, and Slipway's login
//	vault/                     provider    the supervised vault server's settings; that server keeps its data here too
//	workspaces/<name>.json     provider    what a logical cluster has in the vault server
//	workspaces/<name>.restore  restore     its secrets from a backup, until the provider has imported them
//	workspaces/<name>.audit/   see below   this host's part of its Vault's audit log
//	workspaces/<name>.lock                 held during a write to its Vault
//	snapshots.json             provider    where snapshots are stored, and where their key is
//	snapshots/<id>.json        provider    a snapshot's record
//	snapshots/<id>.snapshot    provider    its data, unless that is in another store
//	postgres.json              provider    which file holds the PostgreSQL server's URL
//	databases/<id>             provider    exists while a cluster's database is being created
//	paths/<name>.json          provider    a logical cluster's verified path
//	names/<name>               provider    links from names to cluster ids
//	node-ports/<port>          provider    links from leased ports to cluster ids
//	routes/                    provider    with several hosts: each cluster's names and host, and the peers' addresses
//	machines/                  provider    owner.json, and <id>/<name>.json for each machine of a pool
//	nodes/<name>/              that node   a local node's folder
//	clusters/<id>/
//	    cluster.json           provider    the desired state
//	    keys.json              provider    the certificate authorities and keys, which never change
//	    database.json          provider    the host's login to the cluster's PostgreSQL database
//	    served.json            keeper      the version and settings that last served
//	    standing.json          keeper      the KeeperState
//	    baseline.json          keeper      the add-on objects that the cluster has been given
//	    data/state.db          keeper      the datastore, on SQLite
//	    images/                keeper      the images that the tenant has loaded
//	    logs/                  keeper      the logs of the keeper, k3s and External Secrets, and the audit log
//	    unconfirmed.json       restore     a backup's certificates, until the provider has confirmed them with kcp
//	    datastore.snapshot     restore     a backup's datastore, until it has been loaded
//	    fenced.json            see below   a login that the database has refused
//	    .<file>.copied         see below   the checksum of the database's copy of <file>
//	    keeper.lock                        held by the keeper, and by its sandboxes
//	    keeper.sock                        the keeper's socket, bound by the process that starts the keeper
//
// # Writers
//
// A file has one writer at a time, which is not always the same process:
//
//   - The keeper's files belong to whoever holds keeper.lock. The provider writes served.json, standing.json,
//     baseline.json and the datastore when it restores a snapshot, clones a cluster or takes one over from another
//     host. It holds that lock meanwhile, except where no keeper can start: in a folder that is still being created,
//     and for a cluster that is Moving.
//   - "restore" is the command slipway restore. It fills an empty state folder, and so writes files of every kind. No
//     other process starts until it has finished.
//   - The front and the keepers all append to a Vault's audit log, and mark the Vault as changed.
//   - Any process whose login the database refuses writes fenced.json. The provider removes it with the next login.
//   - The writer of a file also writes its .copied checksum.
//
// # Format
//
// Each JSON file is replaced atomically, has mode 0600 and carries a format version. A file of a newer format is
// refused, and left as it is.
package state
