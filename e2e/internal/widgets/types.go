package widgets

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/conversion"
)

// The versions of the kind Widget.
var (
	V1 = schema.GroupVersion{Group: "example.test", Version: "v1"}
	V2 = schema.GroupVersion{Group: "example.test", Version: "v2"}
)

// Widget is the stored version.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec `json:"spec"`
}

// Spec is a Widget's spec.
type Spec struct {
	// Size is at most MaxSize.
	Size int32 `json:"size"`
	// Color is DefaultColor if it is not set.
	Color string `json:"color,omitempty"`
}

// Hub implements conversion.Hub.
func (*Widget) Hub() {}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object {
	return &Widget{TypeMeta: w.TypeMeta, ObjectMeta: *w.DeepCopy(), Spec: w.Spec}
}

// WidgetList is a list of Widgets.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Widget `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *WidgetList) DeepCopyObject() runtime.Object {
	list := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		list.Items = append(list.Items, *item.DeepCopyObject().(*Widget))
	}
	return list
}

// WidgetV2 is the version that has to be converted.
type WidgetV2 struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              SpecV2 `json:"spec"`
}

// SpecV2 is Spec, with another name for the size.
type SpecV2 struct {
	Replicas int32  `json:"replicas"`
	Color    string `json:"color,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (w *WidgetV2) DeepCopyObject() runtime.Object {
	return &WidgetV2{TypeMeta: w.TypeMeta, ObjectMeta: *w.DeepCopy(), Spec: w.Spec}
}

// ConvertTo implements conversion.Convertible.
func (w *WidgetV2) ConvertTo(hub conversion.Hub) error {
	to := hub.(*Widget)
	to.ObjectMeta, to.Spec = w.ObjectMeta, Spec{Size: w.Spec.Replicas, Color: w.Spec.Color}
	return nil
}

// ConvertFrom implements conversion.Convertible.
func (w *WidgetV2) ConvertFrom(hub conversion.Hub) error {
	from := hub.(*Widget)
	w.ObjectMeta, w.Spec = from.ObjectMeta, SpecV2{Replicas: from.Spec.Size, Color: from.Spec.Color}
	return nil
}
