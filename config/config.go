// Package config holds the files that the slipway binary carries with it.
package config

import "embed"

// FS holds the folders components, crds, kcp, samples/rbac and vault.
//
//go:embed components crds kcp samples/rbac vault
var FS embed.FS
