package state

// Metrics is where the provider that runs now serves its metrics.
type Metrics struct {
	URL string `json:"url"`
}

// MetricsFile returns the path of the Metrics.
func (d Dir) MetricsFile() string { return d.Path("run", "metrics.json") }

// MetricsURL is empty unless a provider serves them.
func (d Dir) MetricsURL() string {
	if metrics, err := Read[Metrics](d.MetricsFile()); err == nil && d.IsRunning(RoleProvider) {
		return metrics.URL
	}
	return ""
}

// ReportsSocket returns the path of the socket on which that provider hears what keepers have counted.
func (d Dir) ReportsSocket() string { return d.Path("run", "reports.sock") }

// FrontMetricsSocket returns the path of the socket on which the front serves its own, to the provider.
func (d Dir) FrontMetricsSocket() string { return d.Path("run", "front-metrics.sock") }

// HealthSocket returns the path of the socket on which the provider answers its own checks, with or without metrics.
func (d Dir) HealthSocket() string { return d.Path("run", "health.sock") }
