package provider

import (
	"fmt"
	"net"
	"strconv"
)

// Monitoring says how a host is watched. With the zero value, it has no endpoint, and its logs are text.
type Monitoring struct {
	// Address is the host:port of /metrics, /livez and /readyz. They take no login, and name every workspace.
	Address string
	// JSONLogs has the keepers that start from now on log in JSON. The provider's own lines go to slog.Default.
	JSONLogs bool
}

// Check says what is wrong with the settings.
func (m Monitoring) Check() error {
	_, port, _ := net.SplitHostPort(m.Address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && m.Address != "" {
		return fmt.Errorf("--metrics-address %q is not a host:port, such as 127.0.0.1:9464", m.Address)
	}
	return nil
}
