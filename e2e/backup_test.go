//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// backupTest is an instance that has been rebuilt from a backup, with what a user held before that.
type backupTest struct {
	in             *stack.Instance
	w              stack.Workspace
	awake, sleeper stack.Cluster
	// account and leaked are a service account's token, and a Credential that was deleted after the backup.
	account, leaked stack.Login
	// acknowledged names the ConfigMaps written before the backup began. revision is from after it had ended.
	acknowledged sets.Set[string]
	revision     int64
}

const oddSecretPath = "app/db #1"

func TestABackupRebuildsALostHost(t *testing.T) {
	parallel(t, 110*time.Second)
	in := stack.Start(t, "--max-requests=777", "--egress-allow=10.1.0.0/16")
	b := &backupTest{in: in, w: in.Demo()}
	b.populate(t)
	file := b.backUpUnderLoad(t)
	upOutput := b.loseHostAndRestore(t, file)
	waitForConfigMap(t, b.awake.Login, "kube-root-ca.crt") // the subtests do not retry until the cluster answers

	t.Run("the settings", func(t *testing.T) {
		for _, settings := range []string{upOutput, readProc(t, in.PID(t, "provider", ""), "cmdline")} {
			stack.Contains(t, settings, "--max-requests=777", "--spares=0")
			assert.NotContains(t, settings, "--egress-allow")
		}
	})
	t.Run("the data", func(t *testing.T) {
		names, _ := listConfigMaps(t, b.awake.Login)
		require.Empty(t, b.acknowledged.Difference(names))
		require.False(t, names.Has("later"))
		requireRevisionExpired(t, b.awake, b.revision)
		requireAuthenticated(t, b.account)
		requireControllersAct(t, b.awake, "after")
		b.w.Mount(t, b.awake).Kubectl("get", "namespace", "after").Retry(t)
		waitForSecretValue(t, b.sleeper, "db", "password", "hunter2")
	})
	t.Run("Credentials and JoinTokens have expired", func(t *testing.T) {
		b.w.Wait(t, `jsonpath={.status.conditions[?(@.type=="Ready")].reason}=`+v1alpha1.ReasonExpired,
			"credential/leaked")
		requireUnauthorized(t, b.leaked)
		b.w.Wait(t, "delete", "jointoken", "leaked")
		requireAuthenticated(t, newCredential(t, b.w, "fresh", "dev", "role: view"))
	})
	t.Run("the vault", b.testVault)
	t.Run("the snapshots", func(t *testing.T) {
		b.w.Patch(t, "unused", `{"restore":{"snapshot":"kept"}}`)
		b.w.WaitForReason(t, "unused", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
	})
}

func (b *backupTest) populate(t *testing.T) {
	t.Helper()
	w := b.w
	b.sleeper = w.CreateMinimal(t, "sleeper", "--wait=false")
	b.awake = w.Create(t, "dev")
	w.CreateMinimal(t, "unused", "--power=Off")
	w.WaitForReady(t, "sleeper", v1alpha1.ReasonServing)
	b.sleeper.Apply(t, secretYAML("db", "password", "hunter2"))
	w.Plugin("snapshot", "sleeper", "kept").Run(t)
	w.Plugin("sleep", "sleeper").Run(t)

	for _, value := range []string{"one", "two", "three"} {
		w.Secret("put", oddSecretPath, "password="+value).Run(t)
	}
	vault := w.Vault(t)
	vault.CLI(t, "kv", "destroy", "-versions=2", "secret/"+oddSecretPath).Run(t)
	vault.CLI(t, "kv", "metadata", "put", "-custom-metadata=owner=me", "-max-versions=5",
		"secret/"+oddSecretPath).Run(t)
	w.Secret("put", "deleted", "password=back").Run(t)
	w.Secret("delete", "deleted").Run(t)

	b.account = serviceAccountLogin(t, b.awake, "default")
	b.leaked = newCredential(t, w, "leaked", "dev", "role: view")
	w.Apply(t, `{apiVersion: slipway.dev/v1alpha1, kind: JoinToken, metadata: {name: leaked},
  spec: {clusterName: unused, sha256: `+strings.Repeat("a", 64)+`}}`)
}

func (b *backupTest) backUpUnderLoad(t *testing.T) (file string) {
	t.Helper()
	file = filepath.Join(t.TempDir(), "all of it.backup")
	writers := startWriters(t, b.awake.Login, "w")
	writers.waitForMore(t)
	b.acknowledged = writers.acknowledged()
	b.w.Kubectl("get", "jointoken", "leaked").Run(t)
	b.in.Slipway("backup", file).Run(t)
	writers.stop()
	b.in.Slipway("backup", file).Fails(t, "exists")

	b.w.Kubectl("delete", "credential", "leaked").Run(t)
	createConfigMap(t, b.awake, "later")
	_, b.revision = listConfigMaps(t, b.awake.Login)
	return file
}

// loseHostAndRestore keeps only the backup and the key, and restores into a folder of another name.
func (b *backupTest) loseHostAndRestore(t *testing.T, file string) (upOutput string) {
	t.Helper()
	in, key := b.in, stack.File(t, "key", readFile(t, b.in.Dir, "snapshot.key"))
	in.Slipway("restore", file, "--snapshot-key-file", key).Fails(t, "is not empty")
	require.NoError(t, in.Down())
	require.NoError(t, os.RemoveAll(in.Dir))
	in.Dir += " again"

	otherKey, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	in.Slipway("restore", file, "--snapshot-key-file", stack.File(t, "other", otherKey.String())).
		Fails(t, "another key")
	content := readFile(t, file)
	in.Slipway("restore", "-", "--snapshot-key-file", key).WithStdin(content[:len(content)-1000]).Fails(t, "cut short")

	report := in.Slipway("restore", file, "--snapshot-key-file", key).Run(t)
	stack.Contains(t, report, "clusters: 3, vaults: 1, and kcp", "have expired")
	up := in.Slipway("up", "--detach", "--unset=egress-allow").Try(t.Context())
	require.NoError(t, up.Err())
	b.w = in.Demo()
	return up.Stderr
}

func (b *backupTest) testVault(t *testing.T) {
	w := b.w
	w.Secret("get", oddSecretPath, "password").Retry(t, "three")
	assert.Equal(t, "one", vaultPassword(t, w, oddSecretPath, "--version=1"))
	w.Secret("get", oddSecretPath, "--version=2").Fails(t)
	metadata := w.Vault(t).CLI(t, "kv", "metadata", "get", "-format=json", "secret/"+oddSecretPath).Run(t)
	stack.Contains(t, metadata, `"owner": "me"`, `"max_versions": 5`)

	w.Secret("get", "deleted").Fails(t, "is deleted")
	w.Secret("undelete", "deleted").Run(t)
	assert.Equal(t, "back", vaultPassword(t, w, "deleted"))

	b.awake.Apply(t, stack.ExternalSecretYAML("synced", oddSecretPath, "1h"))
	waitForSecretValue(t, b.awake, "synced", "password", "three")
}

func TestABackupOlderThanKCPDeletesNothing(t *testing.T) {
	parallel(t, 45*time.Second)
	host := stack.StartStandalone(t, shared, "--snapshot-store", t.TempDir())
	w := host.Workspace(t)
	w.Vault(t)
	deleted := w.CreateMinimal(t, "deleted")
	w.Plugin("snapshot", "deleted", "early").Run(t)
	w.Plugin("sleep", "deleted").Run(t)
	file := filepath.Join(t.TempDir(), "backup")
	host.Slipway("backup", file).Run(t)

	w.Plugin("delete", "deleted").Run(t)
	w.CreateMinimal(t, "young", "--from-snapshot=early", "--power=Off")
	w.WaitForReason(t, "young", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
	w.Kubectl("delete", "snapshot", "early").Run(t)
	w.Plugin("snapshot", "young", "late").Run(t)

	t.Log("the host goes back to the backup, and kcp stays as it is")
	host.Stop(t)
	key := filepath.Join(host.Dir, "snapshot.key")
	host.Dir += "-restored"
	host.Slipway("restore", file, "--snapshot-key-file", key).Run(t)
	host.StartFront(t)
	host.StartProvider(t)

	w.WaitForReady(t, "young", v1alpha1.ReasonDataMissing)
	host.Slipway("recover").Retry(t, "early")
	stack.Eventually(t, "the deleted cluster to be orphaned", func() error {
		state := host.Status(t).State(deleted.ID())
		return stack.Expect(state == "Orphaned", "it is %q", state)
	})
	assert.Positive(t, host.DatastoreSize(deleted.ID()))
	w.CreateMinimal(t, "heir", "--from-snapshot=late", "--power=Off")
	w.WaitForReason(t, "heir", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
}
