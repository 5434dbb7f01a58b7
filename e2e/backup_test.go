//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func secretValue(t *testing.T, w stack.Workspace, path string, flags ...string) string {
	t.Helper()
	return strings.TrimSpace(w.Secret(append([]string{"get", path, "password"}, flags...)...).Run(t))
}

func TestABackupRebuildsALostHost(t *testing.T) {
	t.Parallel()
	in := stack.Start(t, "--max-requests=777", "--egress-allow=10.1.0.0/16")
	w := in.Demo()
	awake, sleeper := w.Create(t, "dev"), w.Create(t, "sleeper", "--secrets=false")
	w.Kubectl("slipway", "create", "unused", "--power=Off").Run(t)
	for _, value := range []string{"one", "two", "three"} {
		w.Secret("put", "app/db #1", "password="+value).Run(t)
	}
	vault := w.Vault(t)
	vault.CLI(t, "kv", "destroy", "-versions=2", "secret/app/db #1").Run(t)
	vault.CLI(t, "kv", "metadata", "put", "-custom-metadata=owner=me", "-max-versions=5", "secret/app/db #1").Run(t)
	w.Secret("put", "deleted", "password=back").Run(t)
	w.Secret("delete", "deleted").Run(t)
	sleeper.Kubectl("create", "secret", "generic", "db", "--from-literal=password=hunter2").Run(t)
	w.Kubectl("slipway", "snapshot", "sleeper", "kept").Run(t)
	w.Kubectl("slipway", "sleep", "sleeper").Run(t)
	token, _ := serviceAccountToken(t, awake)
	w.Apply(t, credential("leaked", "role: view"))
	leaked := openCredential(t, w, "leaked")
	w.Apply(t, "apiVersion: slipway.dev/v1alpha1\nkind: JoinToken\nmetadata: {name: leaked}\nspec: {clusterName: unused, sha256: "+strings.Repeat("a", 64)+"}\n")

	writers := startWriters(t, awake.Login, "w")
	writers.awaitMore(t, 50)
	writers.mu.Lock()
	acknowledged := writers.acknowledged.Clone()
	writers.mu.Unlock()
	file, key := filepath.Join(t.TempDir(), "all of it.backup"), filepath.Join(t.TempDir(), "key")
	w.Kubectl("get", "jointoken", "leaked").Run(t)
	in.Slipway("backup", file).Run(t)
	in.Slipway("backup", file).Fails(t, "exists")
	writers.stop()
	w.Kubectl("delete", "credential", "leaked").Run(t)
	awake.Kubectl("create", "configmap", "later").Run(t)
	_, before := configMaps(t, awake.Login)
	in.Slipway("restore", file, "--snapshot-key-file", filepath.Join(in.Dir, "snapshot.key")).Fails(t, "is not empty")

	stack.Must(t, errors.Join(in.Down(), os.Rename(filepath.Join(in.Dir, "snapshot.key"), key), os.RemoveAll(in.Dir)))
	in.Dir += " again"
	whole, err := os.ReadFile(file)
	stack.Must(t, err)
	other, err := age.GenerateX25519Identity()
	stack.Must(t, err)
	in.Slipway("restore", file, "--snapshot-key-file", stack.File(t, "other", other.String())).Fails(t, "another key")
	in.Slipway("restore", "-", "--snapshot-key-file", key).With(string(whole[:len(whole)-1000])).Fails(t, "cut short")
	stack.Contains(t, in.Slipway("restore", file, "--snapshot-key-file", key).Run(t), "clusters: 3, vaults: 1, and kcp", "have expired")
	started := in.Slipway("up", "--detach", "--unset=egress-allow").Try(t.Context())
	stack.Must(t, started.Err())
	w = in.Demo()

	for _, settings := range []string{started.Stderr, readProc(t, in.PID(t, "provider", ""), "cmdline")} {
		stack.Contains(t, settings, "--max-requests=777", "--spares=0")
		require.NotContains(t, settings, "--egress-allow")
	}
	w.Await(t, `jsonpath={.status.conditions[?(@.type=="Ready")].reason}=`+v1alpha1.ReasonExpired, "credential", "leaked")
	refused(t, leaked)
	w.Await(t, "delete", "jointoken", "leaked")
	w.Apply(t, credential("fresh", "role: view"))
	openCredential(t, w, "fresh").Kubectl("get", "namespaces").Run(t)

	now, _ := configMaps(t, awake.Login)
	require.Empty(t, acknowledged.Difference(now))
	require.False(t, now.Has("later"))
	mustListAgain(t, awake, before)
	awake.WithToken(t, token).Kubectl("auth", "whoami").Run(t)
	controllersAct(t, awake, "after")
	awaitValue(t, sleeper, "db", "password", "hunter2")
	w.Mount(t, awake).Kubectl("get", "namespace", "after").Run(t)

	require.Equal(t, "three", secretValue(t, w, "app/db #1"))
	require.Equal(t, "one", secretValue(t, w, "app/db #1", "--version=1"))
	w.Secret("get", "app/db #1", "--version=2").Fails(t)
	stack.Contains(t, vault.CLI(t, "kv", "metadata", "get", "-format=json", "secret/app/db #1").Run(t), `"owner": "me"`, `"max_versions": 5`)
	w.Secret("get", "deleted").Fails(t, "is deleted")
	w.Secret("undelete", "deleted").Run(t)
	require.Equal(t, "back", secretValue(t, w, "deleted"))
	awake.Apply(t, stack.ExternalSecret("synced", "app/db #1", "1h"))
	awaitValue(t, awake, "synced", "password", "three")

	w.Kubectl("slipway", "delete", "sleeper").Run(t)
	w.Patch(t, "unused", `{"power":"Auto"}`)
	w.Kubectl("slipway", "restore", "unused", "kept").Run(t)
	awaitValue(t, w.Open(t, "unused"), "db", "password", "hunter2")
}

func TestABackupOlderThanKCPDeletesNothing(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	in := stack.Start(t, "--snapshot-store", store)
	w := in.Demo()
	doomed := w.Create(t, "doomed", "--secrets=false")
	w.Kubectl("slipway", "snapshot", "doomed", "early").Run(t)
	file, old := filepath.Join(t.TempDir(), "backup"), in.Dir+" old"
	in.Slipway("backup", file).Run(t)
	w.Kubectl("slipway", "delete", "doomed").Run(t)
	w.Kubectl("delete", "snapshot", "early").Run(t)
	w.Create(t, "young", "--secrets=false").Kubectl("create", "configmap", "mine").Run(t)
	w.Kubectl("slipway", "snapshot", "young", "late").Run(t)

	// The host is as it was, and kcp as it is.
	stack.Must(t, errors.Join(in.Down(), os.Rename(in.Dir, old)))
	in.Slipway("restore", file, "--snapshot-key-file", filepath.Join(old, "snapshot.key")).Run(t)
	stack.Must(t, errors.Join(os.RemoveAll(filepath.Join(in.Dir, "kcp")), os.Rename(filepath.Join(old, "kcp"), filepath.Join(in.Dir, "kcp"))))
	stack.Must(t, in.Up())

	w.AwaitReason(t, "young", v1alpha1.ConditionReady, v1alpha1.ReasonDataMissing)
	stack.Eventually(t, "what kcp has forgotten to be listed", func() error {
		kept := in.Slipway("recover").Run(t)
		return stack.Holds(in.Status(t).State(doomed.ID()) == "Orphaned" && strings.Contains(kept, "early"), "there are %v, and %s", in.Status(t).Clusters, kept)
	})
	require.Positive(t, in.DatastoreSize(doomed.ID()))
	w.Create(t, "heir", "--from-snapshot=late", "--secrets=false").Kubectl("get", "configmap", "mine").Run(t)
}

func TestRetentionIsAWayBackFromUnbinding(t *testing.T) {
	t.Parallel()
	in := stack.Start(t, "--retention=1h")
	w := in.Workspace(t, stack.Unbound, "alice")
	w.Kubectl("slipway", "bind").Run(t)
	c := w.Create(t, "dev", "--idle-timeout=7h", "--dns-domain=kept.local")
	w.Create(t, "brief", "--ttl=1h", "--secrets=false")
	c.Kubectl("create", "secret", "generic", "db", "--from-literal=password=hunter2").Run(t)
	w.Secret("put", "app", "password=old").Run(t)
	w.Secret("put", "busy", "password=old").Run(t)
	w.Kubectl("slipway", "snapshot", "dev", "mine").Run(t)
	w.Kubectl("slipway", "snapshot", "dev", "unwanted").Run(t)
	w.Kubectl("delete", "snapshot", "unwanted").Run(t)
	kept := func(count int) (list []struct{ ID, Kind, Name string }) {
		stack.Eventually(t, "what is kept", func() error {
			var status struct {
				Kept []struct{ ID, Kind, Name string }
			}
			stack.Must(t, json.Unmarshal([]byte(in.Slipway("status", "-o", "json").Run(t)), &status))
			list = status.Kept
			return stack.Holds(len(list) == count, "that is %v", list)
		})
		return list
	}

	w.Kubectl("slipway", "delete", "brief").Run(t)
	w.Kubectl("delete", "apibinding", v1alpha1.ExportName).Run(t)
	var listed []string
	for _, item := range kept(4) {
		listed = append(listed, strings.TrimSpace(item.Kind+" "+item.Name))
	}
	require.ElementsMatch(t, []string{"Vault", "Snapshot mine", "Cluster dev", "Cluster brief"}, listed)
	leftNothing(t, in, c.ID())
	in.Slipway("recover", w.Path).Fails(t, "not bound")
	stack.Slipway("recover", "--state-dir", t.TempDir()).Fails(t, "no state folder", "--state-dir")
	in.Slipway("recover", "root:nowhere").Fails(t, "nothing is kept")

	w.Kubectl("slipway", "bind").Run(t)
	w.Vault(t)
	stack.Eventually(t, "the deleted clusters to be listed again", func() error {
		names := deletedClusters(t, w)
		return stack.Holds(slices.Equal(names, []string{"dev", "brief"}), "there are %v", names)
	})
	brief := w.Kubectl("get", "deletedclusters", "-o", `jsonpath={.items[?(@.status.clusterName=="brief")].metadata.name}`).Run(t)
	w.Kubectl("delete", "deletedcluster", brief).Run(t)
	w.Secret("get", "app").Fails(t)
	w.Secret("put", "busy", "password=new").Run(t)
	stack.Contains(t, in.Slipway("recover", w.Path).Run(t), "put back in the vault of "+w.Path+": 1; left out, as their paths are in use: 1", "the Cluster dev")
	w.Await(t, "condition=Ready", "cluster", "dev")
	w.Await(t, "condition=Ready", "snapshot", "mine")
	back := w.Open(t, "dev")
	require.Equal(t, c.ID(), w.Snapshots(t, "--field-selector=metadata.name=mine")[0].Status.ClusterID)
	require.Equal(t, []any{7 * time.Hour, "kept.local"}, []any{back.Spec.IdleTimeout.Duration, back.Spec.Networking.DNSDomain})
	awaitValue(t, back, "db", "password", "hunter2")
	refused(t, withKeyOf(t, back, c))
	require.Equal(t, []string{"old", "new"}, []string{secretValue(t, w, "app"), secretValue(t, w, "busy")})
	w.AwaitReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)
	back.Apply(t, stack.ExternalSecret("synced", "app", "1h"))
	awaitValue(t, back, "synced", "password", "old")
	in.Slipway("recover", "--discard", kept(1)[0].ID).Run(t)
	kept(0)

	t.Run("a deleted workspace goes into another", func(t *testing.T) {
		in.Admin(t, "root").Kubectl("delete", "workspace", w.Name()).Run(t)
		kept(4)
		in.Slipway("recover", w.Path).Fails(t, "--into")
		in.Slipway("recover", w.Path, "--into", "root:demo").Run(t)
		in.Demo().Await(t, "condition=Ready", "cluster", "dev")
		awaitValue(t, in.Demo().Open(t, "dev"), "synced", "password", "old")
		require.Equal(t, "new", secretValue(t, in.Demo(), "busy"))
		in.Slipway("recover", "--discard", w.Path).Run(t)
	})

	t.Run("it ends", func(t *testing.T) {
		stack.Must(t, errors.Join(in.Down(), in.Up("--retention=15s")))
		in.Demo().Kubectl("delete", "snapshots", "--all").Run(t)
		in.Demo().Kubectl("slipway", "delete", "dev").Run(t)
		kept(1)
		stack.Eventually(t, "all data to go", func() error {
			left, err := os.ReadDir(filepath.Join(in.Dir, "snapshots"))
			return cmp.Or(err, stack.Holds(len(left) == 0, "there is %v", left))
		})
	})
}
