package postgres

import (
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// namesAFile matches the parameters whose files pgx would read, and a parameter's name with an escape.
var namesAFile = regexp.MustCompile(`(?s)sslrootcert|sslcert|sslkey|passfile|service|[?&][^=&]*%`)

func FuzzTheURLIsNeverShownAndNeverTrustsAnyServer(f *testing.F) {
	for _, seed := range [][3]string{
		{"", "", "localhost"},
		{"# a note\r\n", "%2F", "db.example.test:5433/db?sslmode=verify-full\r\n"},
		{"", "/", "localhost"},
		{"", "", "db.example.test"},
		{"", "", "db.example.test?sslmode="},
		{"", "", "localhost,db.example.test"},
		{"", "", "localhost?host=db.example.test"},
		{"", "", "localhost?target_session_attrs=`"},
		{"", "@x", "localhost:port"},
	} {
		f.Add(seed[0], seed[1], seed[2])
	}
	f.Setenv("HOME", f.TempDir())
	f.Setenv("PGPASSFILE", filepath.Join(f.TempDir(), "none"))
	f.Fuzz(func(t *testing.T, before, password, server string) {
		content := before + "\npostgres://me:hunter2" + password + "@" + server
		if namesAFile.MatchString(content) || strings.Count(content, "hunter2") > 1 {
			t.Skip("it names a file, or has the password where that is no secret")
		}
		path := filepath.Join(t.TempDir(), "url")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		config, err := Server(path).config()
		if err != nil {
			require.NotContains(t, err.Error(), "hunter2")
			require.ErrorContains(t, err, path)
			return
		}
		hosts := []string{config.Host}
		for _, fallback := range config.Fallbacks {
			hosts = append(hosts, fallback.Host)
		}
		unescaped, _ := url.PathUnescape(content) // If this fails, nothing is checked.
		for _, host := range hosts {
			ip, _ := netip.ParseAddr(host)
			local := ip.IsLoopback() || host == "localhost" || strings.HasPrefix(host, "/")
			if !local && unescaped != "" {
				require.Regexp(t, `sslmode=\w`, unescaped, host)
			}
		}
	})
}
