// Package config holds the files that the slipway binary carries with it.
package config

import "embed"

// FS holds the folders components, crds and kcp.
//
//go:embed components crds kcp
var FS embed.FS
