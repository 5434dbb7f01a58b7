package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Power controls when a cluster runs.
//
// +kubebuilder:validation:Enum=Auto;On;Off
type Power string

const (
	// PowerAuto sleeps after spec.idleTimeout, and wakes on a request.
	PowerAuto Power = "Auto"
	// PowerOn never sleeps.
	PowerOn Power = "On"
	// PowerOff runs nothing, and answers every request with 503.
	PowerOff Power = "Off"
)

// PowerState reports whether a cluster is running.
type PowerState string

const (
	// Awake means that the control plane is running or starting.
	Awake PowerState = "Awake"
	// Asleep means that the control plane is frozen, or has no process.
	Asleep PowerState = "Asleep"
)

// Use describes a request that kept a cluster awake.
type Use struct {
	// time is when the request ended, or was last seen open.
	Time metav1.Time `json:"time"`
	// user is the caller's name in the cluster, or the subject of their token.
	// +kubebuilder:validation:MaxLength=1024
	User string `json:"user"`
}
