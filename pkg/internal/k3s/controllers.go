package k3s

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/state"
)

// controllerArgs turns the settings of all but the apiserver into flags.
func controllerArgs(c state.Controllers) (args []string) {
	// A release binary would install its add-ons, and undo a tenant's changes to them.
	disabled := "traefik,local-storage,metrics-server,runtimes"
	if c.ForNodes {
		// The keeper writes the kubernetes Endpoints: here, an earlier slot's address would linger in them. With coredns not
		// disabled, k3s keeps the nodes' names in its ConfigMap, and skipFile keeps the manifest away.
		args = append(args, "--kube-apiserver-arg=endpoint-reconciler-type=none")
	} else {
		disabled += ",coredns"
	}
	if !c.ServiceLB {
		disabled += ",servicelb"
	}
	args = append(args, "--disable="+disabled)

	period := func(flag string, d *metav1.Duration) {
		if d != nil {
			args = append(args, "--kube-controller-manager-arg="+flag+"="+d.Duration.String())
		}
	}
	period("node-monitor-grace-period", c.Manager.NodeMonitorGracePeriod)
	period("horizontal-pod-autoscaler-sync-period", c.Manager.AutoscalerSyncPeriod)
	period("horizontal-pod-autoscaler-downscale-stabilization", c.Manager.AutoscalerDownscaleStabilization)
	if n := c.Manager.TerminatedPodGCThreshold; n > 0 {
		args = append(args, fmt.Sprint("--kube-controller-manager-arg=terminated-pod-gc-threshold=", n))
	}
	if c.Scheduler.ScoringStrategy != "" {
		args = append(args, "--kube-scheduler-arg=config="+inside(schedulerFile))
	}
	return args
}

// schedulerConfig repeats two of k3s's flags, which the scheduler ignores once it has a file.
func schedulerConfig(c state.Controllers) string {
	return fmt.Sprintf(`apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q}
enableProfiling: false
profiles:
  - schedulerName: default-scheduler
    pluginConfig:
      - name: NodeResourcesFit
        args: {scoringStrategy: {type: %q}}
`, inside(dataDir+"/server/cred/scheduler.kubeconfig"), c.Scheduler.ScoringStrategy)
}
