package join

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

// Token is a bootstrap token, in the form in which k3s agent sends it as a bearer token: an id, a dot and a secret.
type Token string

var tokenPattern = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)

// NewToken returns a token with 110 random bits.
func NewToken() Token {
	text := strings.ToLower(rand.Text())
	return Token(text[:6] + "." + text[6:22])
}

// WellFormed reports whether t has the form of a bootstrap token.
func (t Token) WellFormed() bool { return tokenPattern.MatchString(string(t)) }

// User returns the user name of the holder of a well-formed token.
func (t Token) User() string { return "system:bootstrap:" + string(t[:6]) }

// SHA256 returns the token's hash, in hex.
func (t Token) SHA256() string { return fmt.Sprintf("%x", sha256.Sum256([]byte(t))) }

// Prefix returns the text to put before a token, so that an agent trusts only a server with this authority.
func Prefix(caPEM string) string { return fmt.Sprintf("K10%x::", sha256.Sum256([]byte(caPEM))) }
