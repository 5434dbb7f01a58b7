// Package frontinfo tells users where the operator's fronts are, in records that no tenant can write.
//
// A tenant can write any status in its workspace, and can bind a look-alike export, so nothing there says where a kcp
// token may go. The records are ConfigMaps in the namespace slipway-public of an installation's own workspace, which
// anybody may read, as with cluster-info in Kubernetes' kube-public:
//
//	front.<host>                    the URL and the authority of a host's front; its provider writes it
//	installation.<logical cluster>  in the default workspace, an installation in another; slipway install writes it
package frontinfo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
)

const (
	// Namespace holds the records.
	Namespace = "slipway-public"
	// WorkspaceVariable names the environment variable with which a user trusts another workspace than the default.
	WorkspaceVariable = "SLIPWAY_EXPORT_PATH"
	// AuthorityVariable names the variable for a file of trusted authorities, for users who cannot read the records.
	AuthorityVariable = "SLIPWAY_FRONT_CA_FILE"

	frontPrefix, installationPrefix = "front.", "installation."
	urlKey, authorityKey            = "url", "ca.crt"
)

// Front is where a host takes kcp tokens.
type Front struct {
	// URL has no path.
	URL string
	// Authority, in PEM, verifies the TLS server name slipway.internal there.
	Authority string
}

// Publish writes a host's record in the provider's workspace, unless it is there already.
func Publish(ctx context.Context, home dynamic.Interface, host metav1.OwnerReference, front Front) error {
	records := kube.ConfigMaps.In(home, Namespace)
	want := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: frontPrefix + host.Name, OwnerReferences: []metav1.OwnerReference{host}},
		Data:       map[string]string{urlKey: front.URL, authorityKey: front.Authority},
	}
	have, err := records.Get(ctx, want.Name)
	switch {
	case apierrors.IsNotFound(err):
		_, err = records.Create(ctx, want)
	case err == nil && (!maps.Equal(have.Data, want.Data) || !equality.Semantic.DeepEqual(have.OwnerReferences, want.OwnerReferences)):
		want.ResourceVersion = have.ResourceVersion
		_, err = records.Update(ctx, want)
	}
	return err
}

// Installation returns the record of an installation. It is keyed by logical cluster, because a tenant could later
// reuse the path. The path is for people only.
func Installation(cluster logicalcluster.Name, path logicalcluster.Path) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: installationPrefix + cluster.String()},
		Data:       map[string]string{"workspace": path.String()},
	}
}

// Records are those of one workspace.
type Records struct {
	Fronts        []Front
	Installations []logicalcluster.Name
}

// Read returns the records of the workspace that a client leads to.
func Read(ctx context.Context, workspace dynamic.Interface) (records Records, err error) {
	all, err := kube.ConfigMaps.In(workspace, Namespace).List(ctx, metav1.ListOptions{})
	for _, record := range all {
		if name, ok := strings.CutPrefix(record.Name, installationPrefix); ok {
			records.Installations = append(records.Installations, logicalcluster.Name(name))
		} else if strings.HasPrefix(record.Name, frontPrefix) {
			records.Fronts = append(records.Fronts, Front{URL: record.Data[urlKey], Authority: record.Data[authorityKey]})
		}
	}
	return records, err
}

// ErrUnknown means that the operator has not published a front.
var ErrUnknown = errors.New("the operator has published no such front")

// Verify returns nil if a front is one of the installation in a trusted workspace, or of one that is listed there.
// kcp is the user's login, for any workspace.
func Verify(ctx context.Context, kcp *rest.Config, trusted logicalcluster.Path, front Front) error {
	records, err := readAs(ctx, kcp, trusted)
	if err != nil {
		return fmt.Errorf("read the operator's fronts in %s: %w", trusted, err)
	}
	if slices.Contains(records.Fronts, front) {
		return nil
	}
	unknown := fmt.Errorf("%w in %s", ErrUnknown, trusted)
	for _, installation := range records.Installations {
		other, err := readAs(ctx, kcp, installation.Path())
		if slices.Contains(other.Fronts, front) {
			return nil
		}
		if err != nil && !apierrors.IsForbidden(err) { // kcp's answer for a workspace that has been deleted
			unknown = fmt.Errorf("read the operator's fronts in %s: %w", installation, err)
		}
	}
	return unknown
}

// readAs tries again with no login, because kcp v0.26 lets a service account into no workspace but its own.
func readAs(ctx context.Context, kcp *rest.Config, workspace logicalcluster.Path) (Records, error) {
	read := func(config *rest.Config) (Records, error) {
		client, err := kube.WorkspaceClient(config, workspace)
		if err != nil {
			return Records{}, err
		}
		return Read(ctx, client)
	}
	records, err := read(kcp)
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		if records, anonymousErr := read(rest.AnonymousClientConfig(kcp)); anonymousErr == nil {
			return records, nil
		}
	}
	return records, err
}
