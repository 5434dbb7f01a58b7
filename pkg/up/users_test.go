package up

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"

	"slipway.dev/slipway/pkg/internal/state"
)

// stoppedInstance returns the users of an instance that is down.
func stoppedInstance(t *testing.T, tokens string) Users {
	t.Helper()
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(dir.Path("kcp"), 0o700))
	require.NoError(t, os.WriteFile(tokenFile(dir), []byte(tokens), 0o600))
	return Users{dir: dir}
}

func TestANewUserIsReadBackAsGiven(t *testing.T) {
	for _, name := range []string{"ann", `O'Neil, "Ann"`, "zoë@example.com", "#1", "token", "=1+1", `a\b`} {
		user := NewUser{User: User{name, []string{`"a" team`, "b"}}}
		require.NoError(t, user.Validate())
		users := stoppedInstance(t, "")
		require.NoError(t, writeUsers(tokenFile(users.dir), []record{user.record("t1")}))
		list, err := users.List()
		require.NoError(t, err)
		assert.Equal(t, []User{user.User}, list)
	}
}

func TestWhyANewUserIsRefused(t *testing.T) {
	for want, user := range map[string]NewUser{
		"is empty":       {},
		"longer than":    {User: User{Name: strings.Repeat("a", 201)}},
		"cannot be seen": {User: User{Name: "ann\nt2,root,root"}},
		"with a space":   {User: User{Name: "ann "}},
		"has '/'":        {User: User{Name: "../ann"}},
		"reserves":       {User: User{Name: "system:serviceaccount:default:ci"}},
		"kcp's own":      {User: User{Name: "kcp-admin"}},
		"has ','":        {User: User{"ann", []string{"a,system:masters"}}},
		"the group":      {User: User{"ann", []string{"system:masters"}}},
		"straight":       {User: User{"ann", []string{"“a”"}}},
		"give admin":     {User: User{Name: "ann"}, Roles: []string{"boss"}},
	} {
		assert.ErrorContains(t, user.Validate(), want)
	}
}

func TestRemoveTakesEveryTokenOfAName(t *testing.T) {
	users := stoppedInstance(t, "\ufefft1, ann, ann\r\nt2,bob,bob,\"a,b\"\r\nt3,ann,ann2\r\n")
	for range 2 {
		removal, err := users.Remove(t.Context(), "ann")
		require.NoError(t, err)
		assert.False(t, removal.Running)
	}
	left, err := os.ReadFile(tokenFile(users.dir))
	require.NoError(t, err)
	assert.Equal(t, "t2,bob,bob,\"a,b\"\n", string(left))

	require.ErrorContains(t, users.checkNameIsFree(NewUser{User: User{Name: "ann"}}, nil), "--reuse-name")
	_, err = users.Remove(t.Context(), "anne")
	require.ErrorContains(t, err, "no user")
	_, err = users.Remove(t.Context(), adminUser)
	require.ErrorContains(t, err, "cannot be removed")
}

func TestTheWebhookKnowsOnlyTheFilesTokens(t *testing.T) {
	webhook := tokenWebhook(tokenFile(stoppedInstance(t, "t1,ann,u1,\"a,b\"\n").dir))
	ann := authenticationv1.UserInfo{Username: "ann", UID: "u1", Groups: []string{"a", "b"}}
	for token, want := range map[string]authenticationv1.TokenReviewStatus{
		"t1": {Authenticated: true, User: ann}, "t": {}, "": {},
	} {
		response, body := httptest.NewRecorder(), strings.NewReader(`{"spec":{"token":"`+token+`"}}`)
		webhook.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", body))
		var review authenticationv1.TokenReview
		require.NoError(t, json.Unmarshal(response.Body.Bytes(), &review))
		assert.Equal(t, want, review.Status)
	}
}

func TestKCPIsAdoptedOnlyWithItsWebhookPort(t *testing.T) {
	in := &instance{dir: stoppedInstance(t, "").dir, settings: &Settings{}}
	first, err := in.listenForKCP(t.Context())
	require.NoError(t, err)
	require.NoError(t, first.Close())

	startOrphan(t, in.dir)
	second, err := in.listenForKCP(t.Context())
	require.NoError(t, err)
	defer second.Close()
	assert.Equal(t, first.Addr(), second.Addr())
	require.True(t, in.dir.IsRunning(state.RoleKCP))

	third, err := in.listenForKCP(t.Context())
	require.NoError(t, err)
	defer third.Close()
	assert.False(t, in.dir.IsRunning(state.RoleKCP), "its port is taken")
}
