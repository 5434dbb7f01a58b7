package up

import (
	"bytes"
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
)

const (
	adminUser = "admin"
	demoUser  = "demo"
)

// user is one line of kcp's token file. Its groups are separated by commas.
type user struct{ token, name, uid, groups string }

// ensureUsers adds the instance's own users to kcp's token file, and returns every user's token.
// It keeps the users that the operator added, and writes them back as kcp can read them.
func ensureUsers(path string) (map[string]string, error) {
	text, err := textfile.Read(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	users, err := parseUsers(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, own := range []user{{rand.Text(), adminUser, adminUser, "system:kcp:admin"}, {rand.Text(), demoUser, demoUser, ""}} {
		if !slices.ContainsFunc(users, func(u user) bool { return u.name == own.name }) {
			users = append(users, own)
		}
	}
	var (
		records [][]string
		out     bytes.Buffer
	)
	tokens := map[string]string{}
	for _, u := range users {
		record := []string{u.token, u.name, u.uid}
		if u.groups != "" {
			record = append(record, u.groups)
		}
		records, tokens[u.name] = append(records, record), u.token
	}
	if err := csv.NewWriter(&out).WriteAll(records); err != nil {
		return nil, err
	}
	return tokens, atomicfile.Write(path, out.Bytes())
}

func parseUsers(text string) (users []user, _ error) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.FieldsPerRecord, reader.TrimLeadingSpace = -1, true
	lineOf := map[string]int{}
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
				return nil, fmt.Errorf("line %d names the columns in another order than kcp's: make it token,user,uid,groups", line)
			}
			continue
		}
		u, err := parseUser(fields)
		if err != nil {
			return nil, fmt.Errorf("line %d %w", line, err)
		}
		if first := lineOf[u.token]; first != 0 { // kcp would let the later line win
			return nil, fmt.Errorf("line %d repeats the token of line %d: give each user a token of their own", line, first)
		}
		users, lineOf[u.token] = append(users, u), line
	}
}

var (
	columnName  = regexp.MustCompile(`(?i)^(token|user[ _]?(name)?|name|uid|groups?)?$`)
	headerOrder = regexp.MustCompile(`(?i)^token,(user|name|login)[^,]*,[^,]*id(,|$)`)
)

// isHeader finds the names of the columns, which kcp would take for a user with a token that anyone can guess.
func isHeader(fields []string) bool {
	return strings.EqualFold(fields[0], "token") || (fields[0] != "" && !slices.ContainsFunc(fields, func(field string) bool {
		return !columnName.MatchString(field)
	}))
}

// parseUser refuses what kcp would silently misread. No error shows the token.
func parseUser(fields []string) (user, error) {
	switch {
	case strings.HasPrefix(fields[0], "#"):
		return user{}, errors.New("starts with #, and kcp knows no comments: remove the line")
	case !utf8.ValidString(strings.Join(fields, "")):
		return user{}, errors.New("is not UTF-8: save the file as that")
	case len(fields) < 3 || fields[0] == "" || fields[1] == "":
		return user{}, errors.New(`is not token,user,uid,"group,group", separated by commas`)
	case strings.ContainsFunc(fields[0], func(r rune) bool { return r <= ' ' || r > '~' }):
		return user{}, errors.New("has a token that is not one word of ASCII")
	}
	if strings.Contains(fields[0], ",") {
		return user{}, errors.New(`has a comma in its token: order the columns as token,user,uid,"group,group"`)
	}
	u := user{token: fields[0], name: fields[1], uid: fields[2]}
	if len(fields) == 3 {
		return u, nil
	}
	if strings.Join(fields[4:], "") != "" || textfile.InCurlyQuotes(fields[3]) {
		return user{}, errors.New(`has groups that kcp would misread: put the groups in straight quotes, as "group,group"`)
	}
	var groups []string
	for group := range strings.SplitSeq(fields[3], ",") {
		if group = textfile.Trim(group); group != "" {
			groups = append(groups, group)
		}
	}
	u.groups = strings.Join(groups, ",")
	return u, nil
}
