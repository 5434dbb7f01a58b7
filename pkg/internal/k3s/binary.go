package k3s

import (
	"bytes"
	"cmp"
	"context"
	"debug/buildinfo"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/opencontainers/go-digest"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
)

// launcherPackage is the main package of a k3s release, which carries the real binary in an embedded archive.
const launcherPackage = "github.com/k3s-io/k3s/cmd/k3s"

var versionLine = regexp.MustCompile(`(?m)^k3s version (v\S+)`)

// Binary is a k3s that a slot can run.
type Binary struct {
	Path    string
	Version string
}

// Inspect runs the k3s at path in a sandbox, to read its version. If path is a release's self-extracting launcher,
// Inspect first unpacks it into the cache, once. Otherwise each slot would unpack its own copy, and the slots would
// share no memory.
func Inspect(ctx context.Context, path string) (Binary, error) {
	if info, err := buildinfo.ReadFile(path); err == nil && info.Path == launcherPackage {
		if path, err = unpackRelease(ctx, path); err != nil {
			return Binary{}, fmt.Errorf("unpack the k3s release: %w", err)
		}
	}
	out, err := runInSandbox(ctx, path, "", "--version")
	if err != nil {
		return Binary{}, err
	}
	match := versionLine.FindStringSubmatch(out)
	if match == nil {
		return Binary{}, fmt.Errorf("%s is not k3s: it answers --version with %.80q", path, out)
	}
	return Binary{Path: path, Version: match[1]}, nil
}

// CopyTo copies the binary to a folder under dir, unless an identical copy is there, and returns the copy.
func (b Binary) CopyTo(dir string) (Binary, error) {
	target := filepath.Join(dir, url.PathEscape(b.Version), "k3s")
	if err := components.Install(b.Path, target); err != nil {
		return b, fmt.Errorf("copy k3s: %w", err)
	}
	b.Path = target
	return b, nil
}

func runInSandbox(ctx context.Context, path, dir string, args ...string) (string, error) {
	var out bytes.Buffer
	err := sandbox.Run(ctx, sandbox.Spec{
		Program: path, Name: "k3s", Args: args, Hostname: "inspect", Dir: dir, Output: &out,
		Env: []string{"HOME=" + sandbox.DataDir, "K3S_DATA_DIR=" + sandbox.DataDir},
	})
	if err != nil && out.Len() > 0 {
		oneLine := strings.Join(strings.Fields(out.String()), " ")
		err = fmt.Errorf("%s %s: %w: %.200s", path, strings.Join(args, " "), err, oneLine)
	}
	return out.String(), err
}

// unpackRelease returns the path, in the cache, of the real binary of a release.
func unpackRelease(ctx context.Context, release string) (string, error) {
	cacheDir, err := components.CacheDir()
	if err != nil {
		return "", err
	}
	sum, err := hashFile(release)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cacheDir, "k3s-release-"+sum.Encoded()[:16])
	unpacked := filepath.Join(dir, "k3s")
	if fileinfo.Exists(unpacked) {
		return unpacked, nil
	}

	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(dir, "work")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)

	// Any command makes the launcher unpack. The command then fails, because a sandbox's folder is mounted noexec.
	_, runErr := runInSandbox(ctx, release, work, "kubectl", "version", "--client")
	root, err := os.OpenRoot(work)
	if err != nil {
		return "", err
	}
	defer root.Close()
	current, err := root.Readlink("data/current")
	if err != nil {
		return "", fmt.Errorf("it has unpacked nothing: %w", cmp.Or(runErr, err))
	}
	binary, err := root.Open(filepath.Join("data", filepath.Base(current), "bin", "k3s"))
	if err != nil {
		return "", err
	}
	defer binary.Close()
	return unpacked, components.WriteProgram(binary, unpacked)
}

func hashFile(path string) (digest.Digest, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return digest.SHA256.FromReader(f)
}
