package k3s

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// This file reads and writes objects in the form in which the apiserver stores them.

const (
	secretsKeyName = "slipway-1"
	// sealedPrefix is what the apiserver writes before an encrypted Secret.
	sealedPrefix = "k8s:enc:secretbox:v1:" + secretsKeyName + ":"
	// protobufPrefix is what it writes before an object of a built-in kind. Custom resources are JSON.
	protobufPrefix = "k8s\x00"
)

// secretCipher encrypts and decrypts one cluster's Secrets.
type secretCipher struct{ transformer value.Transformer }

func newSecretCipher(key []byte) (secretCipher, error) {
	const keySize = 32
	if len(key) != keySize {
		return secretCipher{}, errors.New("a key for Secrets does not have 32 bytes")
	}
	return secretCipher{secretbox.NewSecretboxTransformer([keySize]byte(key))}, nil
}

func (c secretCipher) decrypt(ctx context.Context, e datastore.Entry) ([]byte, error) {
	sealed := bytes.TrimPrefix(e.Value, []byte(sealedPrefix))
	plain, _, err := c.transformer.TransformFromStorage(ctx, sealed, value.DefaultContext(e.Key))
	return plain, err
}

func (c secretCipher) encrypt(ctx context.Context, key string, plain []byte) ([]byte, error) {
	sealed, err := c.transformer.TransformToStorage(ctx, plain, value.DefaultContext(key))
	return append([]byte(sealedPrefix), sealed...), err
}

var secretCodec = func() runtime.Serializer {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Secret{})
	return protobuf.NewSerializer(scheme, scheme)
}()

func decodeSecret(stored []byte) (*corev1.Secret, error) {
	var secret corev1.Secret
	_, _, err := secretCodec.Decode(stored, nil, &secret)
	return &secret, err
}

func encodeSecret(secret *corev1.Secret) ([]byte, error) {
	secret.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
	return runtime.Encode(secretCodec, secret)
}

// storedMetadata returns the bytes of a stored object that are its metadata, or nil if it is no object.
func storedMetadata(stored []byte) []byte {
	if envelope, found := bytes.CutPrefix(stored, []byte(protobufPrefix)); found {
		const rawField, metadataField = 2, 1 // of runtime.Unknown, and of every kind
		return protobufField(protobufField(envelope, rawField), metadataField)
	}
	var object struct {
		Metadata json.RawMessage `json:"metadata"`
	}
	if json.Unmarshal(stored, &object) != nil {
		return nil
	}
	return object.Metadata
}

// protobufField returns the content of a message's length-delimited field, or nil.
func protobufField(message []byte, wanted protowire.Number) []byte {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil
		}
		if number == wanted && kind == protowire.BytesType {
			content, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			return content
		}
		message = message[size:]
	}
	return nil
}
