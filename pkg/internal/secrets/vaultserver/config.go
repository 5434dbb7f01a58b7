package vaultserver

import (
	"encoding/json"

	"slipway.dev/slipway/internal/ports"
)

func (s *settings) url() string { return "https://" + ports.Loopback(s.Port) }

// serverConfig returns the content of config.json. Its paths are relative to the server's folder.
func (s *settings) serverConfig() ([]byte, error) {
	type object = map[string]any
	return json.Marshal(object{
		"storage": object{"raft": object{
			"path":    "data",
			"node_id": "slipway",
			// At the default of 5, the only node waits for seconds before it elects itself.
			"performance_multiplier": "1",
			// The table of all mounts is one entry, so this bounds the number of workspaces and clusters.
			"max_entry_size": "4194304",
			// Raft's log holds whole secrets. By default it keeps up to 18,000 entries, for followers that this
			// server does not have, so overwriting one large secret would take gigabytes.
			"snapshot_interval":  "5s",
			"snapshot_threshold": "128",
			"trailing_logs":      "64",
		}},
		"listener": object{"tcp": object{
			"address":         ports.Loopback(s.Port),
			"cluster_address": ports.Loopback(s.ClusterPort),
			"tls_cert_file":   "serving.pem",
			"tls_key_file":    "serving.key",
		}},
		"api_addr":     s.url(),
		"cluster_addr": "https://" + ports.Loopback(s.ClusterPort),
		// Locking memory needs privilege, and would lock all of raft's mapped file.
		"disable_mlock": true,
	})
}
