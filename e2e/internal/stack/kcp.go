package stack

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// KCPWith returns a program for "up --kcp" that runs kcp with more flags. The flags are shell words, and
// $here is the program's folder. Such a kcp has mounts only with --kcp-mounts.
func KCPWith(t *testing.T, flags string) string {
	t.Helper()
	kcp, err := Component("kcp")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.Symlink(kcp, filepath.Join(dir, "real")))
	script := "#!/bin/sh\nhere=$(dirname \"$0\")\nexec \"$here/real\" \"$@\" " + flags + "\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kcp"), []byte(script), 0o700))
	return filepath.Join(dir, "kcp")
}

// TrustFront lets the mounts of the instance's kcp lead to another front, whose authority is in PEM.
func (in *Instance) TrustFront(t *testing.T, address, authority string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(in.Dir, "kcp", "fronts", address+".pem"), []byte(authority), 0o600))
}

// Audit is a kcp that logs what service accounts, such as the provider's, write.
type Audit struct {
	// KCP is for "up --kcp".
	KCP string

	// offset is how much of the log has been read.
	offset int
}

// NewAudit prepares the program and its audit policy, and starts nothing.
func NewAudit(t *testing.T) *Audit {
	t.Helper()
	const flags = `--audit-policy-file="$here/policy.yaml" --audit-log-path="$here/audit.log" --audit-log-maxsize=10000`
	a := &Audit{KCP: KCPWith(t, flags)}
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(a.KCP), "policy.yaml"), []byte(`
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection, post, put]
    userGroups: ["system:serviceaccounts"]
`), 0o600))
	return a
}

// Writes returns the writes since the last call, except those to Leases.
func (a *Audit) Writes(t *testing.T) (writes []string) {
	t.Helper()
	log, err := os.ReadFile(filepath.Join(filepath.Dir(a.KCP), "audit.log"))
	require.NoError(t, err)
	whole := log[a.offset : bytes.LastIndexByte(log, '\n')+1]
	a.offset += len(whole)
	for line := range bytes.Lines(whole) {
		var event auditv1.Event
		require.NoError(t, json.Unmarshal(line, &event))
		if !strings.Contains(event.RequestURI, "/leases/") {
			writes = append(writes, fmt.Sprint(event.Verb, " ", event.RequestURI))
		}
	}
	return writes
}
