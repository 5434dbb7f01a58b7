package exportfile

import (
	"fmt"
	"io"
	"strings"

	"filippo.io/age"

	"slipway.dev/slipway/pkg/internal/files/textfile"
)

type (
	// Recipient is a public key or a passphrase that a file is encrypted to.
	Recipient = age.Recipient
	// Identity is the secret key of a Recipient.
	Identity = age.Identity
)

// Passphrase returns the Recipient of a passphrase. A file can have no other Recipient beside it.
func Passphrase(passphrase string) (Recipient, error) { return age.NewScryptRecipient(passphrase) }

// ParseRecipients parses text with an age public key on each line. source names the text in an error.
func ParseRecipients(text, source string) ([]Recipient, error) {
	return parseKeys(text, source, age.ParseRecipients, "an age public key (age1...), as age-keygen -y prints it")
}

// ReadRecipients is ParseRecipients for a file, however an editor has saved it.
func ReadRecipients(path string) ([]Recipient, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return ParseRecipients(text, path)
}

// ReadIdentities reads a file of age-keygen, however an editor has saved it.
func ReadIdentities(path string) ([]Identity, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return parseKeys(text, path, age.ParseIdentities, "an AGE-SECRET-KEY, as age-keygen writes it")
}

// parseKeys parses each line by itself, so that an error can name a line without showing it: it may be a secret key.
func parseKeys[K any](text, source string, parse func(io.Reader) ([]K, error), expected string) (all []K, _ error) {
	for i, line := range strings.Split(text, "\n") {
		if line = textfile.Trim(line); line == "" || line[0] == '#' {
			continue
		}
		keys, err := parse(strings.NewReader(line))
		if err != nil {
			return nil, fmt.Errorf("line %d of %s is not %s", i+1, source, expected)
		}
		all = append(all, keys...)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s holds no key", source)
	}
	return all, nil
}
