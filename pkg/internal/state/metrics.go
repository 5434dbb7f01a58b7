package state

// Metrics says where the running provider serves its metrics.
type Metrics struct {
	URL string `json:"url"`
}

// MetricsFile returns the path of the Metrics.
func (d Dir) MetricsFile() string { return d.Path("run", "metrics.json") }

// MetricsURL returns the URL of the metrics, or "" if no provider is serving them.
func (d Dir) MetricsURL() string {
	if metrics, err := Read[Metrics](d.MetricsFile()); err == nil && d.IsRunning(RoleProvider) {
		return metrics.URL
	}
	return ""
}

// ReportsSocket returns the path of the socket on which the provider receives the keepers' metrics.
func (d Dir) ReportsSocket() string { return d.Path("run", "reports.sock") }

// FrontMetricsSocket returns the path of the socket on which the front serves its metrics to the provider.
func (d Dir) FrontMetricsSocket() string { return d.Path("run", "front-metrics.sock") }

// HealthSocket returns the path of the socket on which the provider serves its health checks, even with metrics off.
func (d Dir) HealthSocket() string { return d.Path("run", "health.sock") }
