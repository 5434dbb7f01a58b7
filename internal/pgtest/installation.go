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

// installation is PostgreSQL's programs, and a folder of the user who runs them.
type installation struct {
	bin, dir string
	// user is nil for the test's own. PostgreSQL refuses to run as root.
	user *syscall.Credential
	// closed is a folder above the programs that this user cannot enter, such as /root, if there is one.
	closed string
}

func install(t testing.TB) installation {
	t.Helper()
	bin := os.Getenv("SLIPWAY_POSTGRES")
	if _, err := os.Stat(filepath.Join(bin, "initdb")); err != nil || !filepath.IsAbs(bin) {
		t.Fatal("SLIPWAY_POSTGRES does not name the folder of PostgreSQL's initdb: set it to that absolute path, or run the tests with make")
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
	in.closed = closedAbove(t, filepath.Dir(bin))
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

// closedAbove returns the highest of a path's parents that others cannot enter.
func closedAbove(t testing.TB, path string) (closed string) {
	t.Helper()
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		must(t, err)
		if info.Mode()&0o001 == 0 {
			closed = dir
		}
	}
	return closed
}

// uncover runs in a mount namespace of its own. It lays an empty folder over the closed one, and puts back
// only PostgreSQL's two. A copy elsewhere would not do, as conda's programs hold their absolute paths.
const uncover = `set -e
exec 3<"$PREFIX" 4<"$DIR"
mount -t tmpfs -o mode=755 none "$CLOSED"
umask 022
mkdir -p "$PREFIX" "$DIR"
mount --no-canonicalize --bind /proc/self/fd/3 "$PREFIX"
mount --no-canonicalize --bind /proc/self/fd/4 "$DIR"
exec setpriv --clear-groups --pdeathsig=keep "$@" 3<&- 4<&-`

func (in *installation) command(t testing.TB, program string, args ...string) *exec.Cmd {
	line := append([]string{filepath.Join(in.bin, program)}, args...)
	env := []string{"PATH=" + os.Getenv("PATH")}
	// With SIGKILL, the server would leave its sessions and its shared memory behind.
	attributes := &syscall.SysProcAttr{Credential: in.user, Pdeathsig: syscall.SIGQUIT}
	if in.closed != "" {
		line = append([]string{"sh", "-c", uncover, "sh", fmt.Sprint("--reuid=", in.user.Uid), fmt.Sprint("--regid=", in.user.Gid)}, line...)
		env = append(env, "CLOSED="+in.closed, "PREFIX="+filepath.Dir(in.bin), "DIR="+in.dir)
		attributes.Credential, attributes.Unshareflags = nil, syscall.CLONE_NEWNS
	}
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), line[0], line[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = in.dir, env, attributes
	return cmd
}
