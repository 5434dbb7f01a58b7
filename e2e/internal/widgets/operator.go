// Package widgets is a small controller-runtime operator, for the tests of slipwaytest and "kubectl slipway forward".
// Its folder config is laid out as kubebuilder does.
//
// Each Widget owns a Deployment. Webhooks default, validate and convert it.
package widgets

import (
	"cmp"
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// What the webhooks enforce.
const (
	MaxSize      = 3
	DefaultColor = "blue"
)

// NewScheme returns a scheme with Kubernetes' kinds, and both versions of Widget.
func NewScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(scheme.AddToScheme(s))
	s.AddKnownTypes(V1, &Widget{}, &WidgetList{})
	s.AddKnownTypeWithName(V2.WithKind("Widget"), &WidgetV2{})
	metav1.AddToGroupVersion(s, V1)
	metav1.AddToGroupVersion(s, V2)
	return s
}

// NewManager returns the operator, which has not started.
func NewManager(cluster *rest.Config, serving webhook.Options) (ctrl.Manager, error) {
	ctrl.SetLogger(klog.Logger{}) // which discards
	manager, err := ctrl.NewManager(cluster, ctrl.Options{
		Scheme:        NewScheme(),
		WebhookServer: webhook.NewServer(serving),
		Metrics:       metrics.Options{BindAddress: "0"},
		Controller:    config.Controller{SkipNameValidation: new(true)}, // several tests run one each
	})
	if err != nil {
		return nil, err
	}
	return manager, cmp.Or(
		ctrl.NewWebhookManagedBy(manager, &Widget{}).WithDefaulter(webhooks{}).WithValidator(webhooks{}).Complete(),
		ctrl.NewControllerManagedBy(manager).For(&Widget{}).Owns(&appsv1.Deployment{}).
			Complete(reconciler{manager.GetClient()}))
}

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var widget Widget
	if err := r.Get(ctx, request.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r, deployment, func() error {
		spec := &deployment.Spec
		spec.Replicas = &widget.Spec.Size
		if spec.Selector == nil {
			spec.Template.Labels = map[string]string{"widget": widget.Name}
			spec.Selector = &metav1.LabelSelector{MatchLabels: spec.Template.Labels}
			spec.Template.Spec.Containers = []corev1.Container{{Name: "main", Image: "none"}}
		}
		return ctrl.SetControllerReference(&widget, deployment, r.Scheme())
	})
	return ctrl.Result{}, err
}

type webhooks struct{}

func (webhooks) Default(_ context.Context, w *Widget) error {
	w.Spec.Color = cmp.Or(w.Spec.Color, DefaultColor)
	return nil
}

func (webhooks) ValidateCreate(ctx context.Context, w *Widget) (admission.Warnings, error) {
	request, err := admission.RequestFromContext(ctx)
	if err == nil && w.Spec.Size > MaxSize {
		err = fmt.Errorf("%s asks for too large a widget", request.UserInfo.Username)
	}
	return nil, err
}

func (h webhooks) ValidateUpdate(ctx context.Context, _, w *Widget) (admission.Warnings, error) {
	return h.ValidateCreate(ctx, w)
}

func (webhooks) ValidateDelete(context.Context, *Widget) (admission.Warnings, error) { return nil, nil }
