package k3s

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// This file checks entries from a tenant's file, which need not have come from an apiserver. It checks what
// the datastores and the provider rely on. An object that is invalid in another way harms only its own cluster.

const (
	registryPrefix = "/registry/"
	// maxKeySize is below what an index of PostgreSQL can hold.
	maxKeySize = 2000
	// maxMetadataFields bounds the memory that the provider needs to decode an object's metadata. An empty owner
	// reference takes two bytes in protobuf, and 80 in Go.
	maxMetadataFields = 10_000
)

// IsPortableKey reports whether a key belongs in a snapshot that leaves the host.
func IsPortableKey(key string) bool {
	return strings.HasPrefix(key, registryPrefix) && IsContentKey(key)
}

// ImportFilter is CloneFilter for the entries of a tenant's file. The function that it returns fails for an entry that
// no cluster could hold, and its errors are fit for the tenant.
func ImportFilter(ctx context.Context, fileKey, newKey []byte) (func(*datastore.Entry) (bool, error), error) {
	cipher, err := newSecretCipher(fileKey)
	if err != nil {
		return nil, err
	}
	rewrite, err := CloneFilter(ctx, fileKey, newKey)
	return func(e *datastore.Entry) (bool, error) {
		if err := checkImported(ctx, cipher, *e); err != nil {
			return false, fmt.Errorf("the entry %.200q %w", e.Key, err)
		}
		if !IsPortableKey(e.Key) {
			return false, nil
		}
		keep, err := rewrite(e)
		if err != nil {
			return false, fmt.Errorf("the entry %.200q is not a Secret", e.Key)
		}
		return keep, nil
	}, err
}

func checkImported(ctx context.Context, cipher secretCipher, e datastore.Entry) (err error) {
	switch {
	case !strings.HasPrefix(e.Key, registryPrefix):
		return errors.New("is not a Kubernetes object")
	case len(e.Key) > maxKeySize:
		return fmt.Errorf("has a key of over %d bytes", maxKeySize)
	case !utf8.ValidString(e.Key), strings.ContainsRune(e.Key, 0):
		return errors.New("has a key that is not text")
	case e.TTL > math.MaxInt32: // the size of PostgreSQL's column
		return errors.New("has an invalid expiry")
	case !hasAnyPrefix(e.Key, serviceAccountsPrefix, podsPrefix, secretsPrefix):
		return nil // The provider decodes no other kind.
	}

	plain := e.Value
	if strings.HasPrefix(e.Key, secretsPrefix) {
		if plain, err = cipher.decrypt(ctx, e); err != nil {
			return errors.New("cannot be decrypted")
		}
	}
	envelope, isProtobuf := bytes.CutPrefix(plain, []byte(protobufPrefix))
	if !isProtobuf {
		return errors.New("is not in the form in which Kubernetes stores its kind")
	}
	if countFields(envelope, rawField, metadataField) > maxMetadataFields {
		return fmt.Errorf("has over %d fields in its metadata", maxMetadataFields)
	}
	return nil
}

// countFields counts the fields of the nested messages at a path. A message can repeat a field, and a decoder then
// reads every occurrence. Bytes that cannot be parsed count as the most fields that they could hold.
func countFields(message []byte, path ...protowire.Number) (count int) {
	for len(message) > 0 {
		number, wireType, tagSize := protowire.ConsumeTag(message)
		size := protowire.ConsumeFieldValue(number, wireType, message[max(tagSize, 0):])
		if tagSize < 0 || size < 0 {
			return count + len(message)
		}
		switch {
		case len(path) == 0:
			count++
		case number == path[0] && wireType == protowire.BytesType:
			content, _ := protowire.ConsumeBytes(message[tagSize:])
			count += countFields(content, path[1:]...)
		}
		message = message[tagSize+size:]
	}
	return count
}
