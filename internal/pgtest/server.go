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

// Mode is a way to stop a server, by pg_ctl's name for it.
type Mode string

const (
	// Fast ends the sessions, and writes a checkpoint.
	Fast Mode = "fast"
	// Immediate is a crash, from which the next start recovers.
	Immediate Mode = "immediate"
)

type process struct {
	*os.Process
	ended chan struct{}
}

func (s *Server) initialize(t testing.TB) {
	t.Helper()
	password, _ := s.superuser.Password()
	must(t, os.WriteFile(filepath.Join(s.dir, "password"), []byte(password), 0o644)) // the folder is private
	initdb := s.command(t, "initdb", "--pgdata=data", "--username="+superuser, "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v:\n%s", err, out)
	}
	must(t, os.WriteFile(filepath.Join(s.dir, "data", "pg_hba.conf"), []byte("host all all 127.0.0.0/8 scram-sha-256\n"), 0o600))
}

// Stop returns when the server has ended. It does nothing to one that is stopped.
func (s *Server) Stop(t testing.TB, mode Mode) {
	t.Helper()
	signal, known := map[Mode]syscall.Signal{Fast: syscall.SIGINT, Immediate: syscall.SIGQUIT}[mode]
	if !known {
		t.Fatalf("cannot stop PostgreSQL in the mode %q: use %s or %s", mode, Fast, Immediate)
	}
	if s.running == nil {
		return
	}
	_ = s.running.Signal(signal) // it may have ended
	select {
	case <-s.running.ended:
		s.running = nil
	case <-time.After(patience):
		t.Fatal("waited in vain for PostgreSQL to stop")
	}
}

// Restart starts the server again, on the same port and data, and returns when it takes connections.
// One that runs is first stopped, fast.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Stop(t, Fast)
	log, err := os.OpenFile(s.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer log.Close()
	_, port, err := net.SplitHostPort(s.Address)
	must(t, err)
	cmd := s.command(t, "postgres", "-D", "data", "-h", host, "-p", port, "--unix_socket_directories=", "--max_connections=300")
	cmd.Stdout, cmd.Stderr = log, log
	s.running, err = launch(cmd)
	must(t, err)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
	defer cancel()
	for {
		conn, err := pgx.Connect(ctx, s.url(s.superuser))
		if err == nil {
			must(t, conn.Close(ctx))
			return
		}
		select {
		case <-s.running.ended:
			t.Fatalf("PostgreSQL ended as it started: %s", cmd.ProcessState)
		case <-ctx.Done():
			t.Fatalf("waited in vain for PostgreSQL: %v", err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// launch keeps a thread for as long as the process runs, as Pdeathsig is sent when its parent thread ends.
func launch(cmd *exec.Cmd) (*process, error) {
	started, ended := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(ended)
		started <- cmd.Start()
		_ = cmd.Wait() // the log says why
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return &process{cmd.Process, ended}, nil
}

func (s *Server) logFile() string { return filepath.Join(s.dir, "postgres.log") }

func (s *Server) logEnd() []byte {
	log, _ := os.ReadFile(s.logFile())
	return log[max(0, len(log)-4000):]
}
