package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Power says when a cluster runs.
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

// PowerState says whether a cluster runs.
type PowerState string

const (
	// Awake means that its control plane runs, or is being started.
	Awake PowerState = "Awake"
	// Asleep means that it does not.
	Asleep PowerState = "Asleep"
)

// Use is a request that kept a cluster awake.
type Use struct {
	// time is when it ended, or was last seen open.
	Time metav1.Time `json:"time"`
	// user is who made it, as the cluster knows them, or the subject of their token.
	// +kubebuilder:validation:MaxLength=1024
	User string `json:"user"`
}
