package kcpauth

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"

	"slipway.dev/slipway/pkg/internal/state"
)

func TestOnlyAnEditorWhoReadsTheVaultEditsWithIt(t *testing.T) {
	// A token is the list of its holder's rights.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review authorizationv1.SelfSubjectAccessReview
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&review))
		asked := review.Spec.ResourceAttributes
		if asked == nil {
			fmt.Fprint(w, `{"status": {"userInfo": {"username": "ann"}}}`)
			return
		}
		rights := strings.Fields(r.Header.Get("Authorization"))
		allowed := slices.Contains(rights, asked.Verb+":"+asked.Resource+"/"+asked.Name)
		fmt.Fprintf(w, `{"status": {"allowed": %t}}`, allowed)
	}))
	defer server.Close()
	kcp, err := NewClient(state.KCP{URL: server.URL})
	require.NoError(t, err)
	for rights, want := range map[string]bool{
		"edit:clusters/dev":                      false,
		"edit:clusters/dev write:vaults/default": false,
		"edit:clusters/dev read:vaults/default":  true,
		"view:clusters/dev read:vaults/default":  false,
	} {
		access, err := kcp.Review(t.Context(), rights, Target{"ws", Clusters, "dev"})
		require.NoError(t, err)
		require.Len(t, access.Verbs, 1, rights)
		require.Equal(t, want, access.CanReadVault, rights)
	}
}
