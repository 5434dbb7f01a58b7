package k3s

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	ownPrefix = "/slipway/"
	// LoadedKey is in a datastore that has been given a snapshot. Its value tells one such load from another.
	LoadedKey = ownPrefix + "loaded"

	leasesPrefix  = "/registry/leases/"
	secretsPrefix = "/registry/secrets/"
	metricsAPI    = "/registry/apiregistration.k8s.io/apiservices/v1beta1.metrics.k8s.io"
	systemSecrets = secretsPrefix + "kube-system/"
)

var (
	identityKeys = []string{
		systemSecrets + "k3s-serving", "/registry/configmaps/kube-system/extension-apiserver-authentication",
		"/registry/services/endpoints/default/kubernetes", "/registry/endpointslices/default/kubernetes",
	}
	identityPrefixes = []string{
		bootstrapPrefix, systemSecrets + "bootstrap-token-",
		"/registry/minions/", "/registry/csinodes/", "/registry/volumeattachments/", "/registry/leases/kube-node-lease/",
	}
	passingPrefixes = []string{ownPrefix, "/registry/masterleases/", "/registry/peerserverleases/"}
	// apiserverLease matches the name of the Lease by which an apiserver announces itself.
	apiserverLease = regexp.MustCompile(`^apiserver-[a-z2-7]{26}$`)
)

func under(prefixes []string, key string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// OfIdentity reports whether a key says who a cluster is, or which machines it has. A cluster keeps its own
// when it is given a snapshot.
func OfIdentity(key string) bool {
	return slices.Contains(identityKeys, key) || under(identityPrefixes, key) || (strings.HasPrefix(key, systemSecrets) && strings.HasSuffix(key, ".node-password.k3s"))
}

// OfContent reports whether a key is taken from a snapshot. What is neither that nor OfIdentity, such as a
// Lease of the control plane, is made again by whoever needs it.
func OfContent(key string) bool {
	return !OfIdentity(key) && !under(passingPrefixes, key) && !isControlPlaneLease(key) && key != "/registry/health"
}

func isControlPlaneLease(key string) bool {
	name, found := strings.CutPrefix(key, leasePrefix)
	return found && (slices.Contains(leaderLeases, name) || apiserverLease.MatchString(name))
}

// IsChange reports whether a write to a key makes a cluster worth another snapshot. Leases are renewed, and Events
// are written, in a cluster that nobody changes.
func IsChange(key string) bool {
	return OfContent(key) && !under([]string{"/registry/events/", leasesPrefix}, key)
}

// Transplant returns a function that fits one cluster's entry for another, or says that it has no place
// there. from and to are their keys for Secrets.
func Transplant(ctx context.Context, from, to []byte) (func(*datastore.Entry) (fits bool, err error), error) {
	source, err := newSecretCipher(from)
	if err != nil {
		return nil, err
	}
	target, err := newSecretCipher(to)
	if err != nil {
		return nil, err
	}
	return func(e *datastore.Entry) (bool, error) {
		if e.Key == metricsAPI { // with no node to serve it, no namespace could be deleted
			return !bytes.Contains(e.Value, []byte(baseline.Annotation)), nil
		}
		if !strings.HasPrefix(e.Key, secretsPrefix) {
			// The controller manager publishes the new authority in each namespace.
			return !strings.HasPrefix(e.Key, "/registry/configmaps/") || !strings.HasSuffix(e.Key, "/kube-root-ca.crt"), nil
		}
		plain, err := source.decrypt(ctx, *e)
		if err == nil {
			plain, err = withoutToken(plain)
		}
		if err != nil {
			return false, fmt.Errorf("read %s: %w", e.Key, err)
		}
		e.Value, err = target.encrypt(ctx, e.Key, plain)
		return true, err
	}, nil
}

// withoutToken empties a service account's Secret, which would open the other cluster. The controller
// manager fills it again.
func withoutToken(stored []byte) ([]byte, error) {
	secret, err := decodeSecret(stored)
	if err != nil || secret.Type != corev1.SecretTypeServiceAccountToken {
		return stored, err
	}
	delete(secret.Data, corev1.ServiceAccountTokenKey)
	delete(secret.Data, corev1.ServiceAccountRootCAKey)
	return encodeSecret(secret)
}
