package kube

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

var apiExtensions = apiextensionsv1.SchemeGroupVersion

// The kinds that Slipway reads or writes only inside a cluster.
var (
	CRDs           = kind[apiextensionsv1.CustomResourceDefinition](apiExtensions, "customresourcedefinitions")
	EndpointSlices = kind[discoveryv1.EndpointSlice](discoveryv1.SchemeGroupVersion, "endpointslices")
	Pods           = kind[corev1.Pod](core, "pods")
	Services       = kind[corev1.Service](core, "services")
)
