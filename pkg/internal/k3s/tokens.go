package k3s

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const accountsPrefix, podsPrefix = "/registry/serviceaccounts/", "/registry/pods/"

var uidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// A TokenFilter keeps a restore from bringing back service-account tokens that have been revoked.
//
// Kubernetes revokes a token when its service account is deleted, or the pod or the Secret that it is bound to,
// and it knows those by their UIDs. So each such object that a restore brings back gets a new UID. An account
// that exists now keeps its present UID, and so its present tokens.
//
// Show it the cluster's entries with NoteLive, then the snapshot's with NoteRestored, and then pass the snapshot's
// through Rewrite. All their Secrets have to be under the cluster's own key.
type TokenFilter struct {
	cipher secretCipher
	signer jose.Signer

	// live holds the UIDs of the cluster's present objects, by datastore key.
	live map[string]types.UID
	// accounts holds the UIDs that the snapshot's service accounts are to have, by datastore key.
	accounts map[string]types.UID
	// liveTokens holds the cluster's Secrets of service-account tokens, by datastore key.
	liveTokens map[string]*corev1.Secret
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
		cipher: cipher, signer: signer,
		live: map[string]types.UID{}, accounts: map[string]types.UID{},
		liveTokens: map[string]*corev1.Secret{}, newUIDs: map[types.UID]types.UID{},
	}, err
}

// decode returns the metadata of an object that tokens can depend on, and its value without encryption. The
// metadata is nil for any other entry, and for one that the apiserver could not read either.
func (f *TokenFilter) decode(ctx context.Context, e datastore.Entry) (*metav1.ObjectMeta, []byte) {
	if !under([]string{accountsPrefix, podsPrefix, secretsPrefix}, e.Key) {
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

// tokenSecret returns a Secret that holds a service account's token, and nil for any other object.
func tokenSecret(key string, plain []byte) *corev1.Secret {
	if !strings.HasPrefix(key, secretsPrefix) {
		return nil
	}
	secret, err := decodeSecret(plain)
	if err != nil || secret.Type != corev1.SecretTypeServiceAccountToken {
		return nil
	}
	return secret
}

// NoteLive takes an entry that the cluster has now.
func (f *TokenFilter) NoteLive(ctx context.Context, e datastore.Entry) {
	meta, plain := f.decode(ctx, e)
	if meta == nil || meta.DeletionTimestamp != nil {
		return
	}
	f.live[e.Key] = meta.UID
	if secret := tokenSecret(e.Key, plain); secret != nil {
		f.liveTokens[e.Key] = secret
	}
}

// NoteRestored takes an entry of the snapshot, and decides which UID its object is to have.
func (f *TokenFilter) NoteRestored(ctx context.Context, e datastore.Entry) {
	meta, _ := f.decode(ctx, e)
	if meta == nil {
		return
	}
	uid, isAccount := f.live[e.Key], strings.HasPrefix(e.Key, accountsPrefix)
	// A pod or a Secret that has been replaced is another object, and must not pass for its successor.
	if uid == "" || (!isAccount && uid != meta.UID) {
		uid = uuid.NewUUID()
	}
	if uid != meta.UID {
		f.newUIDs[meta.UID] = uid
	}
	if isAccount {
		f.accounts[e.Key] = uid
	}
}

// Rewrite changes an entry of the snapshot as NoteRestored has decided.
func (f *TokenFilter) Rewrite(ctx context.Context, e *datastore.Entry) (err error) {
	meta, plain := f.decode(ctx, *e)
	plain = f.replaceUIDs(plain)
	if meta == nil || !strings.HasPrefix(e.Key, secretsPrefix) {
		e.Value = plain
		return nil
	}
	if secret := tokenSecret(e.Key, plain); secret != nil {
		if plain, err = f.replaceToken(e.Key, secret); err != nil {
			return fmt.Errorf("replace the token in %s: %w", e.Key, err)
		}
	}
	e.Value, err = f.cipher.encrypt(ctx, e.Key, plain)
	return err
}

// replaceUIDs changes an object's UID, and its owner references, without which the garbage collector would delete
// it. It leaves all but the metadata alone. All UIDs have one length, so a protobuf message stays valid.
func (f *TokenFilter) replaceUIDs(stored []byte) []byte {
	if len(f.newUIDs) == 0 {
		return stored
	}
	before := storedMetadata(stored)
	after := uidPattern.ReplaceAllFunc(before, func(uid []byte) []byte {
		if replacement, found := f.newUIDs[types.UID(uid)]; found {
			return []byte(replacement)
		}
		return uid
	})
	if bytes.Equal(before, after) {
		return stored
	}
	return bytes.Replace(stored, before, after, 1)
}

// replaceToken gives a Secret the token that it has in the cluster now or, if it has been deleted, a new one. The
// controller manager cannot be left to do that: it would sign the same claims, and so make the revoked token again.
func (f *TokenFilter) replaceToken(key string, secret *corev1.Secret) ([]byte, error) {
	account := secret.Annotations[corev1.ServiceAccountNameKey]
	uid := f.accounts[accountsPrefix+secret.Namespace+"/"+account]
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	if live := f.liveTokens[key]; live != nil && live.Annotations[corev1.ServiceAccountUIDKey] == string(uid) {
		secret.Data[corev1.ServiceAccountTokenKey] = live.Data[corev1.ServiceAccountTokenKey]
		return encodeSecret(secret)
	}
	const claim = "kubernetes.io/serviceaccount/"
	token, err := jwt.Signed(f.signer).Claims(map[string]any{
		"iss": "kubernetes/serviceaccount",
		"sub": serviceaccount.MakeUsername(secret.Namespace, account),
		"jti": rand.Text(),

		claim + "namespace":            secret.Namespace,
		claim + "secret.name":          secret.Name,
		claim + "service-account.name": account,
		claim + "service-account.uid":  uid,
	}).Serialize()
	if err != nil {
		return nil, err
	}
	secret.Data[corev1.ServiceAccountTokenKey] = []byte(token)
	return encodeSecret(secret)
}
