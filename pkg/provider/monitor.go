package provider

import (
	"fmt"
	"net"
	"strconv"
)

// Monitoring configures a host's metrics and logs. With the zero value, it has no endpoint, and its logs are text.
type Monitoring struct {
	// Address is the host:port of /metrics, /livez and /readyz. They need no login, and name every workspace.
	Address string
	// JSONLogs makes keepers that start from now on log in JSON. The provider itself logs to slog.Default.
	JSONLogs bool
}

// Check validates the settings.
func (m Monitoring) Check() error {
	_, port, _ := net.SplitHostPort(m.Address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && m.Address != "" {
		return fmt.Errorf("--metrics-address %q is not a host:port, such as 127.0.0.1:9464", m.Address)
	}
	return nil
}
