package portforward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
)

// Syntax is the form that ParsePort reads.
const Syntax = "[HOST:|NAMESPACE/SERVICE:]PORT[=[LOCAL_HOST:]LOCAL_PORT]"

// ParsePort parses a Port. Each host is localhost by default, and the local port is the same as the cluster's.
func ParsePort(text string) (Port, error) {
	remote, local, hasLocal := strings.Cut(text, "=")
	target, err := parseTarget(remote)
	if err != nil {
		return Port{}, err
	}
	if !hasLocal {
		local = strconv.Itoa(int(target.Port))
	}
	local = withDefaultHost(local)
	parsed, err := tunnel.ParseAddress(local)
	if err == nil && parsed.Host == "" {
		err = errors.New("the local host is empty")
	}
	return Port{Target: target, Local: local}, err
}

func withDefaultHost(address string) string {
	if strings.Contains(address, ":") {
		return address
	}
	return net.JoinHostPort(tunnel.Localhost, address)
}

func parseTarget(text string) (target tunnel.Target, err error) {
	if namespace, rest, isService := strings.Cut(text, "/"); isService {
		if strings.HasSuffix(namespace, ":") {
			return target, errors.New("give a URL's host and port, without its scheme and path")
		}
		service, port, hasPort := strings.Cut(rest, ":")
		if !hasPort {
			return target, errors.New("the Service's port is missing")
		}
		target = tunnel.Target{Namespace: namespace, Service: service}
		target.Port, err = tunnel.ParsePort(port)
		return target, cmp.Or(err, target.Validate())
	}

	if target, err = tunnel.ParseAddress(withDefaultHost(text)); err != nil {
		return target, err
	}
	if strings.Trim(target.Host, "0123456789") == "" { // such as kubectl port-forward's 443:9443
		return target, fmt.Errorf("%q is not a host name", target.Host)
	}
	return target, target.Validate()
}

// ResolveService sets the PortName of a Service's Port. It fails unless the Service has that port, and would send all
// its calls to the forward.
func (p *Port) ResolveService(ctx context.Context, client dynamic.Interface) error {
	service, err := kube.Services.In(client, p.Namespace).Get(ctx, p.Service)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the namespace %s has no Service %s: create it first", p.Namespace, p.Service)
	}
	if err != nil {
		return err
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return errors.New("a Service of the type ExternalName has no endpoints")
	}
	i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
		return port.Port == int32(p.Port) && port.Protocol == corev1.ProtocolTCP
	})
	if i < 0 {
		return fmt.Errorf("the Service has no TCP port %d: give its port, and not its targetPort", p.Port)
	}
	p.PortName = service.Spec.Ports[i].Name

	selector := fmt.Sprintf("%s=%s,%s!=%s",
		discoveryv1.LabelServiceName, p.Service, discoveryv1.LabelManagedBy, tunnel.SliceManager)
	others, err := kube.EndpointSlices.In(client, p.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	for _, slice := range others {
		for _, endpoint := range slice.Endpoints {
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				return errors.New("the Service has ready endpoints, which would get some of its calls: " +
					"scale its pods to zero first")
			}
		}
	}
	return nil
}
