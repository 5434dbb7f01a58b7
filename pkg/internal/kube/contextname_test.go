package kube

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestContextName(t *testing.T) {
	const id = "k3x9q2aaaaaaaaaa"
	for want, name := range map[string]ContextName{
		"dev@root:a/k3x9q2":             {"dev", "root:a", id, ""},
		"dev@root:a/k3x9q2/view":        {"dev", "root:a", id, "view"},
		"dev/k3x9q2":                    {"dev", "", id, ""},
		"dev/k3x9q2/admin":              {"dev", "not\na path", id, "admin"},
		"dev@root/%1B%2F/kcp:a%20b@c.d": {"dev", "root", "\x1b/", "kcp:a b@c.d"},
	} {
		assert.Equal(t, want, name.String())
	}
}
