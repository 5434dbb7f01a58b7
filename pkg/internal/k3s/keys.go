package k3s

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// This file sorts the keys of a datastore by what a snapshot, a restore and a clone do with them.

const (
	slipwayPrefix = "/slipway/"
	// LoadedKey exists in a datastore into which a snapshot has been loaded. Its value identifies that load.
	LoadedKey = slipwayPrefix + "loaded"

	bootstrapPrefix       = "/bootstrap/"
	clusterRolesPrefix    = "/registry/clusterroles/"
	podsPrefix            = "/registry/pods/"
	serviceAccountsPrefix = "/registry/serviceaccounts/"
	leasesPrefix          = "/registry/leases/"
	systemLeasesPrefix    = leasesPrefix + "kube-system/"
	secretsPrefix         = "/registry/secrets/"
	systemSecretsPrefix   = secretsPrefix + "kube-system/"
	metricsAPIServiceKey  = "/registry/apiregistration.k8s.io/apiservices/v1beta1.metrics.k8s.io"
)

var (
	identityKeys = []string{
		systemSecretsPrefix + "k3s-serving",
		"/registry/configmaps/kube-system/extension-apiserver-authentication",
		"/registry/services/endpoints/default/kubernetes",
		"/registry/endpointslices/default/kubernetes",
	}
	identityPrefixes = []string{
		bootstrapPrefix,
		systemSecretsPrefix + "bootstrap-token-",
		"/registry/minions/",
		"/registry/csinodes/",
		"/registry/volumeattachments/",
		"/registry/leases/kube-node-lease/",
	}
	// apiServerLease matches the name of the Lease by which an apiserver announces itself.
	apiServerLease = regexp.MustCompile(`^apiserver-[a-z2-7]{26}$`)
)

func hasAnyPrefix(key string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// IsIdentityKey reports whether a key belongs to a cluster's identity or to its nodes. When a snapshot is loaded, the
// cluster keeps its own values for these keys.
func IsIdentityKey(key string) bool {
	isNodePassword := strings.HasPrefix(key, systemSecretsPrefix) && strings.HasSuffix(key, ".node-password.k3s")
	return isNodePassword || slices.Contains(identityKeys, key) || hasAnyPrefix(key, identityPrefixes...)
}

// IsContentKey reports whether a key is loaded from a snapshot.
func IsContentKey(key string) bool { return !IsIdentityKey(key) && !isEphemeral(key) }

// isEphemeral reports whether a key is neither kept nor loaded, because its writer creates it again.
func isEphemeral(key string) bool {
	if name, found := strings.CutPrefix(key, systemLeasesPrefix); found {
		return slices.Contains(leaderLeases, name) || apiServerLease.MatchString(name)
	}
	return key == "/registry/health" ||
		hasAnyPrefix(key, slipwayPrefix, "/registry/masterleases/", "/registry/peerserverleases/")
}

// IsUserChange reports whether a write to a key makes a cluster worth another snapshot. Leases and Events do not count,
// because they are written even in a cluster that nobody changes.
func IsUserChange(key string) bool {
	return IsContentKey(key) && !hasAnyPrefix(key, "/registry/events/", leasesPrefix)
}

// CloneFilter returns a function that rewrites an entry of one cluster for a clone, and reports whether the clone
// should have the entry. sourceKey and cloneKey are the two clusters' keys for Secrets.
func CloneFilter(ctx context.Context, sourceKey, cloneKey []byte) (func(*datastore.Entry) (bool, error), error) {
	source, err := newSecretCipher(sourceKey)
	if err != nil {
		return nil, err
	}
	clone, err := newSecretCipher(cloneKey)
	if err != nil {
		return nil, err
	}
	return func(e *datastore.Entry) (bool, error) {
		switch {
		case e.Key == metricsAPIServiceKey:
			// A clone has no node to serve metrics-server's API. Discovery would fail, and no namespace could be
			// deleted.
			return !bytes.Contains(e.Value, []byte(baseline.Annotation)), nil
		case strings.HasPrefix(e.Key, "/registry/configmaps/"):
			// The controller manager publishes the clone's own authority in each namespace.
			return !strings.HasSuffix(e.Key, "/kube-root-ca.crt"), nil
		case !strings.HasPrefix(e.Key, secretsPrefix):
			return true, nil
		}

		plain, err := source.decrypt(ctx, *e)
		if err == nil {
			plain, err = withoutToken(plain)
		}
		if err != nil {
			return false, fmt.Errorf("read %s: %w", e.Key, err)
		}
		e.Value, err = clone.encrypt(ctx, e.Key, plain)
		return true, err
	}, nil
}

// withoutToken removes the token from a service account's Secret, because that token would open the source cluster.
// The clone's controller manager fills the Secret again.
func withoutToken(plain []byte) ([]byte, error) {
	secret, err := decodeTokenSecret(plain)
	if secret == nil {
		return plain, err
	}
	delete(secret.Data, corev1.ServiceAccountTokenKey)
	delete(secret.Data, corev1.ServiceAccountRootCAKey)
	return runtime.Encode(storageCodec, secret)
}
