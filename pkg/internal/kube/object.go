package kube

import "k8s.io/apimachinery/pkg/runtime/schema"

// ManagedBy is the label, with the value FieldManager, of what Slipway keeps inside a cluster.
const ManagedBy = "app.kubernetes.io/managed-by"

// Object is an object of any kind, as it should be.
type Object struct {
	Resource              schema.GroupVersionResource
	Kind, Namespace, Name string
	Labels                map[string]string
	// Content gives, as JSON, its fields but for its kind and metadata.
	Content any
}

func (o Object) String() string { return o.Kind + " " + o.Name }

// Object returns an Object of this kind.
func (k Kind[T]) Object(namespace, name string, content *T) Object {
	return Object{Resource: k.Resource, Kind: k.Name, Namespace: namespace, Name: name, Content: content}
}
