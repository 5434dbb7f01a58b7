package join

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

// Token is a bootstrap token, in the form that k3s agent sends as a bearer token.
type Token string

var tokenPattern = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)

// NewToken returns one with 110 random bits.
func NewToken() Token {
	text := strings.ToLower(rand.Text())
	return Token(text[:6] + "." + text[6:22])
}

// WellFormed reports whether it could be one.
func (t Token) WellFormed() bool { return tokenPattern.MatchString(string(t)) }

// User names its holder.
func (t Token) User() string { return "system:bootstrap:" + string(t[:6]) }

// SHA256 returns its hash, in hex.
func (t Token) SHA256() string { return fmt.Sprintf("%x", sha256.Sum256([]byte(t))) }

// Prefix returns what goes before a token, so that an agent trusts only a server with this authority.
func Prefix(caPEM string) string { return fmt.Sprintf("K10%x::", sha256.Sum256([]byte(caPEM))) }
