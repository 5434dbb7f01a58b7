package k3s

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	"slipway.dev/slipway/pkg/internal/datastore"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
)

const (
	ownPrefix = "/slipway/"
	// LoadedKey is in a datastore that has been given a snapshot. Its value tells one such load from another.
	LoadedKey = ownPrefix + "loaded"

	secretsKeyName = "slipway-1"
	// sealedPrefix is what the apiserver writes before an encrypted Secret.
	sealedPrefix  = "k8s:enc:secretbox:v1:" + secretsKeyName + ":"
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
	passingPrefixes = []string{ownPrefix, "/registry/leases/", "/registry/masterleases/", "/registry/peerserverleases/"}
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
// leader's lease, is made again by whoever needs it.
func OfContent(key string) bool {
	return !OfIdentity(key) && !under(passingPrefixes, key) && key != "/registry/health"
}

// IsChange reports whether a write to a key makes a cluster worth another snapshot.
func IsChange(key string) bool { return OfContent(key) && !strings.HasPrefix(key, "/registry/events/") }

// Transplant returns a function that fits one cluster's entry for another, or says that it has no place
// there. from and to are their keys for Secrets.
func Transplant(ctx context.Context, from, to []byte) (func(*datastore.Entry) (fits bool, err error), error) {
	const keySize = 32
	if len(from) != keySize || len(to) != keySize {
		return nil, errors.New("a key for Secrets does not have 32 bytes")
	}
	source, target := secretbox.NewSecretboxTransformer([keySize]byte(from)), secretbox.NewSecretboxTransformer([keySize]byte(to))
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Secret{})
	codec := protobuf.NewSerializer(scheme, scheme)
	return func(e *datastore.Entry) (bool, error) {
		if e.Key == metricsAPI { // with no node to serve it, no namespace could be deleted
			return !bytes.Contains(e.Value, []byte(baseline.Annotation)), nil
		} else if !strings.HasPrefix(e.Key, secretsPrefix) {
			// The controller manager publishes the new authority in each namespace.
			return !strings.HasPrefix(e.Key, "/registry/configmaps/") || !strings.HasSuffix(e.Key, "/kube-root-ca.crt"), nil
		}
		plain, _, err := source.TransformFromStorage(ctx, bytes.TrimPrefix(e.Value, []byte(sealedPrefix)), value.DefaultContext(e.Key))
		if err == nil {
			plain, err = withoutToken(codec, plain)
		}
		if err != nil {
			return false, fmt.Errorf("read %s: %w", e.Key, err)
		}
		sealed, err := target.TransformToStorage(ctx, plain, value.DefaultContext(e.Key))
		e.Value = append([]byte(sealedPrefix), sealed...)
		return true, err
	}, nil
}

// withoutToken empties a service account's Secret, which would open the other cluster. The controller
// manager fills it again.
func withoutToken(codec runtime.Serializer, stored []byte) ([]byte, error) {
	var secret corev1.Secret
	if _, _, err := codec.Decode(stored, nil, &secret); err != nil || secret.Type != corev1.SecretTypeServiceAccountToken {
		return stored, err
	}
	delete(secret.Data, corev1.ServiceAccountTokenKey)
	delete(secret.Data, corev1.ServiceAccountRootCAKey)
	secret.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
	return runtime.Encode(codec, &secret)
}
