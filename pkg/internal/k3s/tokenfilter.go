package k3s

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

var uidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// TokenFilter keeps a restore from bringing back service-account tokens that have been revoked.
//
// Kubernetes revokes a token when its service account is deleted, or the pod or the Secret that it is bound to, and it
// identifies those objects by their UIDs. So each such object that a restore brings back gets a new UID. An account
// that exists now keeps its present UID, and so its present tokens.
//
// Call RecordLive with each of the cluster's entries, then RecordSnapshot with each of the snapshot's, and then Rewrite
// with each of the snapshot's again. All Secrets have to be encrypted with the cluster's own key.
type TokenFilter struct {
	cipher secretCipher
	signer jose.Signer

	// liveUIDs holds the UIDs of the cluster's present objects, by datastore key.
	liveUIDs map[string]types.UID
	// liveTokens holds the cluster's present Secrets of service-account tokens, by datastore key.
	liveTokens map[string]*corev1.Secret
	// accountUIDs holds the UIDs that the snapshot's service accounts will have, by datastore key.
	accountUIDs map[string]types.UID
	// newUIDs maps UIDs in the snapshot to their replacements.
	newUIDs map[types.UID]types.UID
}

// NewTokenFilter returns a TokenFilter for one restore of the cluster that has these keys.
func NewTokenFilter(keys *state.Keys) (*TokenFilter, error) {
	cipher, err := newSecretCipher(keys.SecretsKey)
	if err != nil {
		return nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM([]byte(keys.ServiceAccountKey))
	if err != nil {
		return nil, fmt.Errorf("read the service-account key: %w", err)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil)
	return &TokenFilter{
		cipher:      cipher,
		signer:      signer,
		liveUIDs:    map[string]types.UID{},
		liveTokens:  map[string]*corev1.Secret{},
		accountUIDs: map[string]types.UID{},
		newUIDs:     map[types.UID]types.UID{},
	}, err
}

// decode returns the metadata and the decrypted value of a service account, a pod or a Secret. For any other entry,
// and for an entry that the apiserver could not read either, it returns nil and the stored value.
func (f *TokenFilter) decode(ctx context.Context, e datastore.Entry) (*metav1.ObjectMeta, []byte) {
	if !hasAnyPrefix(e.Key, serviceAccountsPrefix, podsPrefix, secretsPrefix) {
		return nil, e.Value
	}
	plain := e.Value
	if strings.HasPrefix(e.Key, secretsPrefix) {
		var err error
		if plain, err = f.cipher.decrypt(ctx, e); err != nil {
			return nil, e.Value
		}
	}
	var meta metav1.ObjectMeta
	if meta.Unmarshal(storedMetadata(plain)) != nil || meta.UID == "" {
		return nil, e.Value
	}
	return &meta, plain
}

// RecordLive records an entry that the cluster has now.
func (f *TokenFilter) RecordLive(ctx context.Context, e datastore.Entry) {
	meta, plain := f.decode(ctx, e)
	if meta == nil || meta.DeletionTimestamp != nil {
		return
	}
	f.liveUIDs[e.Key] = meta.UID
	if !strings.HasPrefix(e.Key, secretsPrefix) {
		return
	}
	if secret, _ := decodeTokenSecret(plain); secret != nil {
		f.liveTokens[e.Key] = secret
	}
}

// RecordSnapshot records an entry of the snapshot, and decides which UID its object will have.
func (f *TokenFilter) RecordSnapshot(ctx context.Context, e datastore.Entry) {
	meta, _ := f.decode(ctx, e)
	if meta == nil {
		return
	}
	uid := f.liveUIDs[e.Key]
	isAccount := strings.HasPrefix(e.Key, serviceAccountsPrefix)
	// A pod or a Secret that has been replaced is another object, and must not take its successor's UID.
	if uid == "" || (!isAccount && uid != meta.UID) {
		uid = uuid.NewUUID()
	}
	if uid != meta.UID {
		f.newUIDs[meta.UID] = uid
	}
	if isAccount {
		f.accountUIDs[e.Key] = uid
	}
}

// Rewrite gives an entry of the snapshot the UIDs that RecordSnapshot has chosen, and replaces the token in a Secret.
func (f *TokenFilter) Rewrite(ctx context.Context, e *datastore.Entry) (err error) {
	meta, plain := f.decode(ctx, *e)
	plain = f.replaceUIDs(plain)
	if meta == nil || !strings.HasPrefix(e.Key, secretsPrefix) {
		e.Value = plain
		return nil
	}
	if secret, _ := decodeTokenSecret(plain); secret != nil {
		if plain, err = f.replaceToken(e.Key, secret); err != nil {
			return fmt.Errorf("replace the token in %s: %w", e.Key, err)
		}
	}
	e.Value, err = f.cipher.encrypt(ctx, e.Key, plain)
	return err
}

// replaceUIDs changes the UIDs in an object's metadata. That includes its owner references, or the garbage collector
// would delete the object. All UIDs have the same length, so a protobuf message stays valid.
func (f *TokenFilter) replaceUIDs(stored []byte) []byte {
	if len(f.newUIDs) == 0 {
		return stored
	}
	before := storedMetadata(stored)
	after := uidPattern.ReplaceAllFunc(before, func(uid []byte) []byte {
		return []byte(cmp.Or(f.newUIDs[types.UID(uid)], types.UID(uid)))
	})
	if bytes.Equal(before, after) {
		return stored
	}
	return bytes.Replace(stored, before, after, 1)
}

// replaceToken gives a Secret the token that it has in the cluster now, or a new token if it has been deleted. The
// controller manager cannot be left to do that: it would sign the same claims, which yields the revoked token again.
func (f *TokenFilter) replaceToken(key string, secret *corev1.Secret) ([]byte, error) {
	account := secret.Annotations[corev1.ServiceAccountNameKey]
	uid := f.accountUIDs[serviceAccountsPrefix+secret.Namespace+"/"+account]
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	if live := f.liveTokens[key]; live != nil && live.Annotations[corev1.ServiceAccountUIDKey] == string(uid) {
		secret.Data[corev1.ServiceAccountTokenKey] = live.Data[corev1.ServiceAccountTokenKey]
		return runtime.Encode(storageCodec, secret)
	}

	token, err := jwt.Signed(f.signer).Claims(map[string]any{
		"iss": "kubernetes/serviceaccount",
		"sub": serviceaccount.MakeUsername(secret.Namespace, account),
		"jti": rand.Text(),

		"kubernetes.io/serviceaccount/namespace":            secret.Namespace,
		"kubernetes.io/serviceaccount/secret.name":          secret.Name,
		"kubernetes.io/serviceaccount/service-account.name": account,
		"kubernetes.io/serviceaccount/service-account.uid":  uid,
	}).Serialize()
	if err != nil {
		return nil, err
	}
	secret.Data[corev1.ServiceAccountTokenKey] = []byte(token)
	return runtime.Encode(storageCodec, secret)
}
