// Package frontinfo tells users where the operator's fronts are, in records that no tenant can write.
//
// A tenant can write any status in its workspace, and can bind a look-alike export, so nothing there says where a kcp
// token may go. The records are ConfigMaps in the namespace slipway-public of an installation's own workspace, which
// anybody may read, as with cluster-info in Kubernetes' kube-public:
//
//	front.<host>                    the URL and the CA of a host's front, written by its provider
//	installation.<logical cluster>  in the default workspace, a pointer to an installation in another workspace,
//	                                written by slipway install
package frontinfo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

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
	// WorkspaceVariable names the environment variable with which a user trusts a workspace other than the default.
	WorkspaceVariable = "SLIPWAY_EXPORT_PATH"
	// AuthorityVariable names the environment variable for a file of trusted CAs, for users who cannot read the
	// records.
	AuthorityVariable = "SLIPWAY_FRONT_CA_FILE"

	frontPrefix        = "front."
	installationPrefix = "installation."
	urlKey             = "url"
	authorityKey       = "ca.crt"
)

// ReviewTTL is how long a front remembers what kcp has said about a token.
const ReviewTTL = 3 * time.Second

// Front is an address to which users may send their kcp tokens.
type Front struct {
	// URL has no path.
	URL string
	// Authority is the CA, in PEM, that verifies the TLS server name slipway.internal at the URL.
	Authority string
}

// Publish creates or updates a host's record in the provider's workspace.
func Publish(ctx context.Context, home dynamic.Interface, host metav1.OwnerReference, front Front) error {
	records := kube.ConfigMaps.In(home, Namespace)
	want := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: frontPrefix + host.Name, OwnerReferences: []metav1.OwnerReference{host}},
		Data:       map[string]string{urlKey: front.URL, authorityKey: front.Authority},
	}
	have, err := records.Get(ctx, want.Name)
	if apierrors.IsNotFound(err) {
		_, err = records.Create(ctx, want)
		return err
	}
	if err != nil {
		return err
	}
	if maps.Equal(have.Data, want.Data) && equality.Semantic.DeepEqual(have.OwnerReferences, want.OwnerReferences) {
		return nil
	}
	want.ResourceVersion = have.ResourceVersion
	_, err = records.Update(ctx, want)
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

// Records are the records of one workspace.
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
		}
		if strings.HasPrefix(record.Name, frontPrefix) {
			records.Fronts = append(records.Fronts, Front{record.Data[urlKey], record.Data[authorityKey]})
		}
	}
	return records, err
}

// ErrUnknown means that the operator has not published a front.
var ErrUnknown = errors.New("the operator has published no such front")

// Verify returns nil if a front belongs to the installation in the trusted workspace, or to an installation that is
// listed there. kcp is the user's client configuration, for any workspace.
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

// readAs reads a workspace's records as the user. If that is denied, it retries anonymously, because
// kcp v0.26 lets a service account into no workspace but its own.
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
