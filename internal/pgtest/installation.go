package pgtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

// installation is PostgreSQL's programs, and a working folder that belongs to the user who runs them.
type installation struct {
	bin, dir string
	// user is nil if the programs run as the test's own user. PostgreSQL refuses to run as root.
	user *syscall.Credential
	// privateDir is a parent of bin that this user cannot enter, such as /root, or empty if there is none.
	privateDir string
}

func install(t testing.TB) installation {
	t.Helper()
	bin := os.Getenv("SLIPWAY_POSTGRES")
	if _, err := os.Stat(filepath.Join(bin, "initdb")); err != nil || !filepath.IsAbs(bin) {
		t.Fatal("SLIPWAY_POSTGRES does not name the folder of PostgreSQL's initdb: " +
			"set it to that absolute path, or run the tests with make")
	}
	bin, err := filepath.EvalSymlinks(bin)
	must(t, err)
	dir, err := os.MkdirTemp("", "slipway-postgres-") //nolint:usetesting // no other user can enter a TempDir
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	in := installation{bin: bin, dir: dir}
	if os.Geteuid() != 0 {
		return in
	}
	in.user = nobody(t)
	must(t, os.Chown(dir, int(in.user.Uid), int(in.user.Gid)))
	in.privateDir = highestPrivateParent(t, filepath.Dir(bin))
	return in
}

func nobody(t testing.TB) *syscall.Credential {
	t.Helper()
	found, err := user.Lookup("nobody")
	must(t, err)
	uid, err := strconv.ParseUint(found.Uid, 10, 32)
	must(t, err)
	gid, err := strconv.ParseUint(found.Gid, 10, 32)
	must(t, err)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// highestPrivateParent returns the highest of a path's parents that other users cannot enter.
func highestPrivateParent(t testing.TB, path string) (privateDir string) {
	t.Helper()
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		must(t, err)
		if info.Mode()&0o001 == 0 {
			privateDir = dir
		}
	}
	return privateDir
}

// exposeScript runs in its own mount namespace. It mounts an empty folder over privateDir, and puts back only the
// programs and the working folder. Copying the programs would not work, because conda's builds contain absolute paths.
const exposeScript = `set -e
exec 3<"$PREFIX" 4<"$DIR"
mount -t tmpfs -o mode=755 none "$CLOSED"
umask 022
mkdir -p "$PREFIX" "$DIR"
mount --no-canonicalize --bind /proc/self/fd/3 "$PREFIX"
mount --no-canonicalize --bind /proc/self/fd/4 "$DIR"
exec setpriv --clear-groups --pdeathsig=keep "$@" 3<&- 4<&-`

func (in *installation) command(t testing.TB, program string, args ...string) *exec.Cmd {
	argv := append([]string{filepath.Join(in.bin, program)}, args...)
	env := []string{"PATH=" + os.Getenv("PATH")}
	// With SIGKILL, the server would leave its sessions and its shared memory behind.
	attributes := &syscall.SysProcAttr{Credential: in.user, Pdeathsig: syscall.SIGQUIT}
	if in.privateDir != "" {
		uid, gid := fmt.Sprint("--reuid=", in.user.Uid), fmt.Sprint("--regid=", in.user.Gid)
		argv = append([]string{"sh", "-c", exposeScript, "sh", uid, gid}, argv...)
		env = append(env, "CLOSED="+in.privateDir, "PREFIX="+filepath.Dir(in.bin), "DIR="+in.dir)
		attributes.Credential = nil
		attributes.Unshareflags = syscall.CLONE_NEWNS
	}
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), argv[0], argv[1:]...)
	cmd.Dir = in.dir
	cmd.Env = env
	cmd.SysProcAttr = attributes
	return cmd
}
