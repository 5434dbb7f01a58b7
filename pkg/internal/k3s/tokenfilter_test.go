package k3s

import (
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// restored passes a snapshot's objects through a TokenFilter, for a cluster that has the live ones, and returns the
// results by name.
func restored(t *testing.T, live, snapshot []runtime.Object) map[string]metav1.Object {
	t.Helper()
	keys, err := state.NewKeys(state.NewID())
	require.NoError(t, err)
	filter, err := NewTokenFilter(keys)
	require.NoError(t, err)
	entry := func(obj runtime.Object) datastore.Entry {
		kinds, _, err := scheme.Scheme.ObjectKinds(obj)
		require.NoError(t, err)
		obj.GetObjectKind().SetGroupVersionKind(kinds[0])
		resource := strings.ToLower(kinds[0].Kind) + "s"
		e := datastore.Entry{Key: "/registry/" + resource + "/default/" + obj.(metav1.Object).GetName()}
		e.Value, err = runtime.Encode(storageCodec, obj)
		if err == nil && strings.HasPrefix(e.Key, secretsPrefix) {
			e.Value, err = filter.cipher.encrypt(t.Context(), e.Key, e.Value)
		}
		require.NoError(t, err)
		return e
	}
	for _, obj := range live {
		filter.RecordLive(t.Context(), entry(obj))
	}
	for _, obj := range snapshot {
		filter.RecordSnapshot(t.Context(), entry(obj))
	}
	results := map[string]metav1.Object{}
	for _, obj := range snapshot {
		e := entry(obj)
		require.NoError(t, filter.Rewrite(t.Context(), &e))
		_, plain := filter.decode(t.Context(), e)
		decoded, err := runtime.Decode(storageCodec, plain)
		require.NoError(t, err)
		results[decoded.(metav1.Object).GetName()] = decoded.(metav1.Object)
	}
	return results
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: "default", UID: uuid.NewUUID()}
}

func TestWhatARestoreBringsBackGetsANewUID(t *testing.T) {
	account := func(name string) *corev1.ServiceAccount { return &corev1.ServiceAccount{ObjectMeta: named(name)} }
	kept, deleted := account("kept"), account("deleted")
	then, now := account("recreated"), account("recreated")
	running, ended := &corev1.Pod{ObjectMeta: named("running")}, &corev1.Pod{ObjectMeta: named("ended")}
	owned := &corev1.ConfigMap{ObjectMeta: named("owned"), Data: map[string]string{"note": string(deleted.UID)}}
	owned.OwnerReferences = []metav1.OwnerReference{{UID: deleted.UID}}

	got := restored(t, []runtime.Object{kept, now, running},
		[]runtime.Object{kept, deleted, then, running, ended, owned})
	require.Equal(t, kept.UID, got["kept"].GetUID())
	require.Equal(t, running.UID, got["running"].GetUID())
	require.Equal(t, now.UID, got["recreated"].GetUID(), "its present tokens have to go on working")
	require.NotEqual(t, deleted.UID, got["deleted"].GetUID())
	require.NotEqual(t, ended.UID, got["ended"].GetUID())
	require.Equal(t, got["deleted"].GetUID(), got["owned"].GetOwnerReferences()[0].UID,
		"the garbage collector would delete it")
	require.Equal(t, owned.Data, got["owned"].(*corev1.ConfigMap).Data)
}

func TestATokenSecretThatARestoreBringsBackGetsANewToken(t *testing.T) {
	account := &corev1.ServiceAccount{ObjectMeta: named("robot")}
	secret := func(name, token string) *corev1.Secret {
		s := &corev1.Secret{ObjectMeta: named(name), Type: corev1.SecretTypeServiceAccountToken}
		s.Data = map[string][]byte{"token": []byte(token)}
		s.Annotations = map[string]string{
			corev1.ServiceAccountNameKey: account.Name, corev1.ServiceAccountUIDKey: string(account.UID),
		}
		return s
	}
	kept := secret("kept", "valid")
	got := restored(t, []runtime.Object{account, kept, secret("rotated", "new")},
		[]runtime.Object{account, kept, secret("rotated", "old"), secret("deleted", "revoked")})
	token := func(name string) string { return string(got[name].(*corev1.Secret).Data["token"]) }
	require.Equal(t, "valid", token("kept"))
	require.Equal(t, "new", token("rotated"))
	_, err := jwt.ParseSigned(token("deleted"), []jose.SignatureAlgorithm{jose.RS256})
	require.NoError(t, err)
}

func TestOnlyUsersLeasesAreContent(t *testing.T) {
	for lease, want := range map[string]bool{
		"default/my-operator":                              true,
		"kube-system/cert-manager-controller":              true,
		"kube-system/apiserver-of-my-own":                  true,
		"kube-system/kube-scheduler":                       false,
		"kube-system/kube-controller-manager":              false,
		"kube-system/apiserver-3qyoekmzbe2gm5m4w6yvd7yyzu": false,
		"kube-node-lease/node":                             false,
	} {
		require.Equal(t, want, IsContentKey(leasesPrefix+lease), lease)
		require.False(t, IsUserChange(leasesPrefix+lease), lease)
	}
}
