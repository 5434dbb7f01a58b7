package vaultserver

import "slipway.dev/slipway/pkg/internal/network/ports"

// config is the server's own file. Its paths are relative to the server's folder.
type config struct {
	Storage struct {
		Raft raft `json:"raft"`
	} `json:"storage"`
	Listener struct {
		TCP listener `json:"tcp"`
	} `json:"listener"`
	APIAddress     string `json:"api_addr"`
	ClusterAddress string `json:"cluster_addr"`
	// Locking memory needs privilege, and would lock all of raft's mapped file.
	DisableMlock bool `json:"disable_mlock"`
}

type raft struct {
	Path   string `json:"path"`
	NodeID string `json:"node_id"`
	// At the default of 5, the only node waits for seconds before it elects itself.
	PerformanceMultiplier string `json:"performance_multiplier"`
	// The table of all mounts is one entry, so this bounds the workspaces, and the clusters.
	MaxEntrySize string `json:"max_entry_size"`
}

type listener struct {
	Address        string `json:"address"`
	ClusterAddress string `json:"cluster_address"`
	CertFile       string `json:"tls_cert_file"`
	KeyFile        string `json:"tls_key_file"`
}

func (s *settings) url() string { return "https://" + ports.Loopback(s.Port) }

func configFor(s *settings) config {
	c := config{APIAddress: s.url(), ClusterAddress: "https://" + ports.Loopback(s.ClusterPort), DisableMlock: true}
	c.Storage.Raft = raft{Path: "data", NodeID: "slipway", PerformanceMultiplier: "1", MaxEntrySize: "4194304"}
	c.Listener.TCP = listener{
		Address: ports.Loopback(s.Port), ClusterAddress: ports.Loopback(s.ClusterPort), CertFile: "serving.pem", KeyFile: "serving.key",
	}
	return c
}
