package up

import (
	"bytes"
	"crypto/rand"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"slipway.dev/slipway/pkg/internal/state"
)

const (
	adminUser = "admin"
	demoUser  = "demo"
)

// ensureUsers adds the instance's own users to kcp's token file, and returns every user's token.
// It keeps the lines that the operator added, and writes them back as kcp can read them.
func ensureUsers(path string) (map[string]string, error) {
	raw, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	reader := csv.NewReader(bytes.NewReader(bytes.TrimPrefix(raw, []byte("\ufeff"))))
	reader.FieldsPerRecord, reader.TrimLeadingSpace = -1, true
	var lines [][]string
	tokens := map[string]string{}
	for {
		line, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for i := range line {
			line[i] = strings.TrimSpace(line[i])
		}
		if strings.Join(line, "") == "" {
			continue
		}
		if number, _ := reader.FieldPos(0); len(line) < 3 || line[0] == "" || line[1] == "" {
			return nil, fmt.Errorf("%s, line %d: write token,user,uid and then any groups, in quotes", path, number)
		}
		lines, tokens[line[1]] = append(lines, line), line[0]
	}
	for _, own := range [][]string{{rand.Text(), adminUser, adminUser, "system:kcp:admin"}, {rand.Text(), demoUser, demoUser}} {
		if tokens[own[1]] == "" {
			lines, tokens[own[1]] = append(lines, own), own[0]
		}
	}
	var out bytes.Buffer
	if err := csv.NewWriter(&out).WriteAll(lines); err != nil {
		return nil, err
	}
	return tokens, state.WriteBytes(path, out.Bytes())
}
