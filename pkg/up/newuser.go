package up

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/install"
)

// maxNameLength leaves room in a file's name, and in a binding's.
const maxNameLength = 200

// kcpsOwnUsers are not in the token file, but own objects and have rights.
var kcpsOwnUsers = []string{"kcp-admin", "shard-admin"}

// NewUser describes a user to add.
type NewUser struct {
	User
	// Workspace is where their kubeconfig points, and where they get Roles.
	Workspace logicalcluster.Path
	// Roles are among install.SampleRoles.
	Roles []string
	// ReuseName allows the name of a user who was removed.
	ReuseName bool
}

// Validate rejects what kcp would misread, and names that have a meaning of their own there.
func (u NewUser) Validate() error {
	if err := validateName(u.Name, "/%"); err != nil { // kcp allows neither in the name of a binding
		return fmt.Errorf("the name %q %w", u.Name, err)
	}
	if slices.Contains(kcpsOwnUsers, u.Name) {
		return fmt.Errorf("the name %q is one of kcp's own users: give another", u.Name)
	}
	for _, group := range u.Groups {
		if err := validateName(group, ","); err != nil { // kcp splits the column of groups at each comma
			return fmt.Errorf("the group %q %w", group, err)
		}
	}
	for _, role := range u.Roles {
		if known := install.SampleRoles(); !slices.Contains(known, role) {
			return fmt.Errorf("the role %q is not known: give %s", role, strings.Join(known, ", "))
		}
	}
	// A line that the parser rejects would keep the instance from starting.
	if _, err := normaliseUser(u.record("token")); err != nil {
		return fmt.Errorf("the user's line in tokens.csv %w", err)
	}
	return nil
}

func validateName(name, forbidden string) error {
	switch {
	case name == "":
		return errors.New("is empty")
	case len(name) > maxNameLength:
		return fmt.Errorf("is longer than %d bytes", maxNameLength)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return errors.New("has a character that cannot be seen: type it again")
	case name != strings.TrimSpace(name):
		return errors.New("starts or ends with a space")
	case strings.ContainsAny(name, forbidden):
		return fmt.Errorf("has %q, which it may not", name[strings.IndexAny(name, forbidden)])
	case strings.HasPrefix(name, "system:"):
		return errors.New(`starts with "system:", which Kubernetes reserves`)
	}
	return nil
}

// record returns the user's line of the token file. Its uid tells two users of one name apart.
func (u NewUser) record(token string) record {
	r := record{token, u.Name, strings.ToLower(rand.Text())}
	if len(u.Groups) > 0 {
		r = append(r, strings.Join(u.Groups, ","))
	}
	return r
}
