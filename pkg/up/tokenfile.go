package up

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/files/textfile"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	adminUser = "admin"
	demoUser  = "demo"
)

// The columns of kcp's token file. The groups are optional, and separated by commas.
const (
	tokenColumn = iota
	nameColumn
	uidColumn
	groupsColumn
)

func tokenFile(dir state.Dir) string { return dir.Path("kcp", "tokens.csv") }

// lockUsers keeps two commands from changing the token file at once.
func lockUsers(ctx context.Context, dir state.Dir) (proclock.Lock, error) {
	return proclock.Acquire(ctx, dir.Path("kcp", "tokens.lock"))
}

// record is one line of the token file.
type record []string

func (r record) groups() []string {
	if len(r) == groupsColumn {
		return nil
	}
	return strings.Split(r[groupsColumn], ",")
}

// readUsers returns no users if the file is missing.
func readUsers(path string) ([]record, error) {
	text, err := textfile.Read(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	users, err := parseUsers(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return users, nil
}

func writeUsers(path string, users []record) error {
	var out bytes.Buffer
	writer := csv.NewWriter(&out)
	for _, user := range users {
		_ = writer.Write(user) // a buffer does not fail
	}
	writer.Flush()
	return atomicfile.Write(path, out.Bytes())
}

// ensureUsers adds the instance's own users to kcp's token file, and returns every user's token by name. It keeps the
// users that the operator has added, and rewrites their lines in a form that kcp reads correctly.
func ensureUsers(path string) (map[string]string, error) {
	users, err := readUsers(path)
	if err != nil {
		return nil, err
	}

	tokens := map[string]string{}
	for _, user := range users {
		tokens[user[nameColumn]] = user[tokenColumn]
	}
	ensure := func(name string, groups ...string) {
		if tokens[name] == "" {
			tokens[name] = rand.Text()
			users = append(users, append([]string{tokens[name], name, name}, groups...))
		}
	}
	ensure(adminUser, "system:kcp:admin")
	ensure(demoUser)
	return tokens, writeUsers(path, users)
}

// parseUsers returns a normalised record for each user of a token file.
func parseUsers(text string) (users []record, _ error) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.FieldsPerRecord = -1
	reader.TrimLeadingSpace = true
	lineOfToken := map[string]int{}
	for {
		fields, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return users, nil
		}
		if err != nil {
			return nil, err
		}
		for i := range fields {
			fields[i] = textfile.Trim(fields[i])
		}
		if strings.Join(fields, "") == "" {
			continue
		}

		line, _ := reader.FieldPos(0)
		if isHeader(fields) {
			if !headerOrder.MatchString(strings.Join(fields, ",")) {
				return nil, fmt.Errorf(
					"line %d names the columns in another order than kcp's: make it token,user,uid,groups", line)
			}
			continue
		}
		user, err := normaliseUser(fields)
		if err != nil {
			return nil, fmt.Errorf("line %d %w", line, err)
		}
		if first := lineOfToken[user[tokenColumn]]; first != 0 { // kcp would silently use the later line
			return nil, fmt.Errorf(
				"line %d repeats the token of line %d: give each user a token of their own", line, first)
		}
		lineOfToken[user[tokenColumn]] = line
		users = append(users, user)
	}
}

var (
	columnName  = regexp.MustCompile(`(?i)^(token|user[ _]?(name)?|name|uid|groups?)?$`)
	headerOrder = regexp.MustCompile(`(?i)^token,(user|name|login)[^,]*,[^,]*id(,|$)`)
)

// isHeader recognises a line of column names, which kcp would take for a user with a token that anyone can guess.
func isHeader(fields []string) bool {
	hasValue := slices.ContainsFunc(fields, func(field string) bool { return !columnName.MatchString(field) })
	return strings.EqualFold(fields[0], "token") || (fields[0] != "" && !hasValue)
}

// normaliseUser rejects a line that kcp would silently misread, and trims the groups. No error shows the token.
func normaliseUser(fields []string) (record, error) {
	switch token := fields[tokenColumn]; {
	case strings.HasPrefix(token, "#"):
		return nil, errors.New("starts with #, but kcp allows no comments: remove the line")
	case !utf8.ValidString(strings.Join(fields, "")):
		return nil, errors.New("is not UTF-8: save the file as UTF-8")
	case len(fields) <= uidColumn || token == "" || fields[nameColumn] == "":
		return nil, errors.New(`is not token,user,uid,"group,group", separated by commas`)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, errors.New("has a token that is not one word of ASCII")
	case strings.Contains(token, ","):
		return nil, errors.New(`has a comma in its token: order the columns as token,user,uid,"group,group"`)
	case len(fields) == groupsColumn:
		return fields, nil
	case strings.Join(fields[groupsColumn+1:], "") != "" || textfile.InCurlyQuotes(fields[groupsColumn]):
		return nil, errors.New(`has groups that kcp would misread: put the groups in straight quotes, as "group,group"`)
	}

	var groups []string
	for group := range strings.SplitSeq(fields[groupsColumn], ",") {
		if group = textfile.Trim(group); group != "" {
			groups = append(groups, group)
		}
	}
	if len(groups) == 0 {
		return fields[:groupsColumn], nil
	}
	return append(fields[:groupsColumn], strings.Join(groups, ",")), nil
}
