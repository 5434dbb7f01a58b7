package state

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"
)

// ID identifies a cluster or a snapshot. It is random, and a valid DNS label.
type ID string

var idPattern = regexp.MustCompile(`^[a-z2-7]{16}$`)

// NewID returns an id with 80 random bits.
func NewID() ID { return ID(strings.ToLower(rand.Text()[:16])) }

// ParseID accepts only what NewID can return, so the result is safe in a path.
func ParseID(s string) (ID, error) {
	if !idPattern.MatchString(s) {
		return "", fmt.Errorf("%q is not a cluster id", s)
	}
	return ID(s), nil
}
