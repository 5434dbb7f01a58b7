package pgtest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// Mode is a way to stop a server. The names are those of pg_ctl, and the values are the signals that it sends.
type Mode syscall.Signal

const (
	// Fast ends the sessions, and writes a checkpoint.
	Fast = Mode(syscall.SIGINT)
	// Immediate is a crash, from which the next start recovers.
	Immediate = Mode(syscall.SIGQUIT)
)

type process struct {
	*os.Process
	exited chan struct{}
}

func (s *Server) initialize(t testing.TB) {
	t.Helper()
	password, _ := s.superuser.Password()
	must(t, os.WriteFile(filepath.Join(s.dir, "password"), []byte(password), 0o644)) // the folder is private
	initdb := s.command(t, "initdb", "--pgdata=data", "--username="+superuser, "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v:\n%s", err, out)
	}
	const hba = "host all all 127.0.0.0/8 scram-sha-256\n"
	must(t, os.WriteFile(filepath.Join(s.dir, "data", "pg_hba.conf"), []byte(hba), 0o600))
}

// Stop returns when the server has exited. It does nothing if the server is already stopped.
func (s *Server) Stop(t testing.TB, mode Mode) {
	t.Helper()
	if s.running == nil {
		return
	}
	_ = s.running.Signal(syscall.Signal(mode)) // The server may have exited already.
	select {
	case <-s.running.exited:
		s.running = nil
	case <-time.After(timeout):
		t.Fatal("timed out waiting for PostgreSQL to stop")
	}
}

// Restart starts the server on the same port and data, and returns when it accepts connections. A running server is
// first stopped in the Fast mode.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Stop(t, Fast)
	log, err := os.OpenFile(s.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer log.Close()
	host, port, err := net.SplitHostPort(s.Address)
	must(t, err)
	cmd := s.command(t, "postgres", "-D", "data", "-h", host, "-p", port, "--unix_socket_directories=",
		"--max_connections=300")
	cmd.Stdout, cmd.Stderr = log, log
	s.running, err = launch(cmd)
	must(t, err)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), timeout)
	defer cancel()
	for {
		conn, err := pgx.Connect(ctx, s.url(s.superuser))
		if err == nil {
			must(t, conn.Close(ctx))
			return
		}
		select {
		case <-s.running.exited:
			t.Fatalf("PostgreSQL exited while starting: %s", cmd.ProcessState)
		case <-ctx.Done():
			t.Fatalf("timed out waiting for PostgreSQL: %v", err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// launch starts cmd from a thread that stays locked while the process runs, because the kernel sends Pdeathsig when the
// parent thread exits.
func launch(cmd *exec.Cmd) (*process, error) {
	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait() // the log says why
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return &process{cmd.Process, exited}, nil
}

func (s *Server) logFile() string { return filepath.Join(s.dir, "postgres.log") }

func (s *Server) logTail() []byte {
	log, _ := os.ReadFile(s.logFile())
	return log[max(0, len(log)-4000):]
}
