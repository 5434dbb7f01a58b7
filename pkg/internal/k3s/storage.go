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
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// This file reads and writes objects in the form in which the apiserver stores them.

const (
	secretsKeyName = "slipway-1"
	// encryptedPrefix starts an encrypted Secret.
	encryptedPrefix = "k8s:enc:secretbox:v1:" + secretsKeyName + ":"
	// protobufPrefix starts an object of a built-in kind. Custom resources are stored as JSON.
	protobufPrefix = "k8s\x00"
	// These are the numbers of protobuf fields in runtime.Unknown, and in every kind.
	rawField, metadataField = 2, 1
)

// storageCodec reads and writes the built-in kinds. It encodes only an object whose kind is set, as decoding leaves it.
var storageCodec = protobuf.NewSerializer(clientscheme.Scheme, clientscheme.Scheme)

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
	encrypted := bytes.TrimPrefix(e.Value, []byte(encryptedPrefix))
	plain, _, err := c.transformer.TransformFromStorage(ctx, encrypted, value.DefaultContext(e.Key))
	return plain, err
}

func (c secretCipher) encrypt(ctx context.Context, key string, plain []byte) ([]byte, error) {
	encrypted, err := c.transformer.TransformToStorage(ctx, plain, value.DefaultContext(key))
	return append([]byte(encryptedPrefix), encrypted...), err
}

// decodeTokenSecret decodes a Secret that has been decrypted. It returns nil unless the Secret holds a service
// account's token.
func decodeTokenSecret(plain []byte) (*corev1.Secret, error) {
	var secret corev1.Secret
	err := runtime.DecodeInto(storageCodec, plain, &secret)
	if err != nil || secret.Type != corev1.SecretTypeServiceAccountToken {
		return nil, err
	}
	return &secret, nil
}

// storedMetadata returns the part of a stored object that is its metadata, or nil if stored is not an object.
func storedMetadata(stored []byte) []byte {
	if envelope, found := bytes.CutPrefix(stored, []byte(protobufPrefix)); found {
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
		number, wireType, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil
		}
		if number == wanted && wireType == protowire.BytesType {
			content, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			return content
		}
		message = message[size:]
	}
	return nil
}
