package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ControllerManager configures a cluster's kube-controller-manager.
type ControllerManager struct {
	// nodeMonitorGracePeriod is how long a node may be unresponsive before it is NotReady, from 20s to 1h. Defaults to
	// 50s.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('20s') && duration(self) <= duration('1h')",message="must be a duration from 20s to 1h, such as 30s or 2m"
	NodeMonitorGracePeriod *metav1.Duration `json:"nodeMonitorGracePeriod,omitempty"`

	// terminatedPodGCThreshold is the number of terminated pods to keep. Defaults to 12500.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	TerminatedPodGCThreshold int32 `json:"terminatedPodGCThreshold,omitempty"`

	// autoscalerSyncPeriod is how often HorizontalPodAutoscalers are evaluated, from 1s to 1h. Defaults to 15s.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('1s') && duration(self) <= duration('1h')",message="must be a duration from 1s to 1h, such as 5s or 1m"
	AutoscalerSyncPeriod *metav1.Duration `json:"autoscalerSyncPeriod,omitempty"`

	// autoscalerDownscaleStabilization is how long an autoscaler waits before scaling down, from 1s to 24h. Defaults
	// to 5m.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$') && duration(self) >= duration('1s') && duration(self) <= duration('24h')",message="must be a duration from 1s to 24h, such as 30s or 10m"
	AutoscalerDownscaleStabilization *metav1.Duration `json:"autoscalerDownscaleStabilization,omitempty"`
}

// Scheduler configures a cluster's kube-scheduler.
type Scheduler struct {
	// scoringStrategy spreads pods (LeastAllocated) or packs them onto few nodes (MostAllocated). Defaults to
	// LeastAllocated.
	// +optional
	// +kubebuilder:validation:Enum=LeastAllocated;MostAllocated
	ScoringStrategy string `json:"scoringStrategy,omitempty"`
}
