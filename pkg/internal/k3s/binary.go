package k3s

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/hex"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
)

// launcherPackage is the main package of a k3s release, which holds the real binary in an archive.
const launcherPackage = "github.com/k3s-io/k3s/cmd/k3s"

// Binary is a k3s that a slot can run.
type Binary struct {
	Path    string
	Version string
}

var versionLine = regexp.MustCompile(`(?m)^k3s version (v\S+)`)

// Inspect asks the k3s at path for its version, in a sandbox. A release binary is first unpacked,
// once, into the cache: else each slot would unpack its own copy, and share no memory with the rest.
func Inspect(ctx context.Context, path string) (Binary, error) {
	if info, err := buildinfo.ReadFile(path); err == nil && info.Path == launcherPackage {
		if path, err = unpack(ctx, path); err != nil {
			return Binary{}, fmt.Errorf("unpack the k3s release: %w", err)
		}
	}
	out, err := runOnce(ctx, path, "", "--version")
	if err != nil {
		return Binary{}, err
	}
	match := versionLine.FindStringSubmatch(out)
	if match == nil {
		return Binary{}, fmt.Errorf("%s is not k3s: it answers --version with %.80q", path, out)
	}
	return Binary{Path: path, Version: match[1]}, nil
}

// CopyTo returns a copy of the binary under dir, which is made only if it is missing or differs.
func (b Binary) CopyTo(dir string) (Binary, error) {
	kept := filepath.Join(dir, url.PathEscape(b.Version), "k3s")
	if err := components.Install(b.Path, kept); err != nil {
		return b, fmt.Errorf("copy k3s: %w", err)
	}
	b.Path = kept
	return b, nil
}

func runOnce(ctx context.Context, path, dir string, args ...string) (string, error) {
	var out bytes.Buffer
	err := sandbox.Run(ctx, sandbox.Spec{
		Program: path, Name: "k3s", Args: args, Hostname: "inspect", Dir: dir, Output: &out,
		Env: []string{"HOME=" + sandbox.DataDir, "K3S_DATA_DIR=" + sandbox.DataDir},
	})
	if err != nil && out.Len() > 0 {
		err = fmt.Errorf("%s %s: %w: %.200s", path, strings.Join(args, " "), err, strings.Join(strings.Fields(out.String()), " "))
	}
	return out.String(), err
}

func unpack(ctx context.Context, release string) (string, error) {
	cacheDir, err := components.CacheDir()
	if err != nil {
		return "", err
	}
	sum, err := hashFile(release)
	if err != nil {
		return "", err
	}
	inner := filepath.Join(cacheDir, "k3s-release-"+sum[:16], "k3s")
	if _, err := os.Stat(inner); err == nil {
		return inner, nil
	}
	if err := os.MkdirAll(filepath.Dir(inner), 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(filepath.Dir(inner), "work")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)

	// Any command makes it unpack. It then fails, as nothing in a sandbox's folder can be run.
	_, runErr := runOnce(ctx, release, work, "kubectl", "version", "--client")
	root, err := os.OpenRoot(work)
	if err != nil {
		return "", err
	}
	defer root.Close()
	current, err := root.Readlink("data/current")
	if err != nil {
		return "", fmt.Errorf("%w, after: %w", err, runErr)
	}
	from, err := root.Open(filepath.Join("data", filepath.Base(current), "bin", "k3s"))
	if err != nil {
		return "", err
	}
	defer from.Close()
	return inner, components.WriteProgram(from, inner)
}

func hashFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	return hex.EncodeToString(hash.Sum(nil)), err
}
