// Command sandboxexec acts from inside a running sandbox, with more privilege there than k3s has.
//
//	SANDBOX_PID=PID sandboxexec read PATH | write PATH | fill PATH | dial ADDRESS | kine [CERT KEY] | echo ADDRESS
package main

/*
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

// Only a process with one thread may enter a user namespace, so this runs before Go does.
__attribute__((constructor)) static void enter_sandbox(void) {
	const char *pid = getenv("SANDBOX_PID");
	int target = pid ? syscall(SYS_pidfd_open, atoi(pid), 0) : -1;
	if (target < 0 || setns(target, CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS) || setgid(1000) || setuid(1000)) {
		perror("enter the sandbox");
		exit(2);
	}
}
*/
import "C"

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

func main() {
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(verb string, args []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	switch verb {
	case "read":
		content, err := os.ReadFile(args[0])
		fmt.Printf("%s", content)
		return err
	case "write":
		f, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		return f.Close()
	case "fill":
		defer os.Remove(args[0])
		return os.WriteFile(args[0], make([]byte, 32<<20), 0o600)
	case "dial":
		_, err := (&net.Dialer{}).DialContext(ctx, "tcp", args[0])
		return err
	case "kine":
		return connectToKine(ctx, args)
	case "echo":
		return echo(ctx, args[0])
	}
	return fmt.Errorf("unknown verb %q", verb)
}

// connectToKine succeeds if kine sends its first HTTP/2 frame.
func connectToKine(ctx context.Context, pair []string) error {
	config := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}}
	if len(pair) == 2 {
		cert, err := tls.LoadX509KeyPair(pair[0], pair[1])
		if err != nil {
			return err
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", "127.0.0.1:2379")
	if err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}

// echo accepts any protocol upgrade, and then sends back what it receives.
func echo(ctx context.Context, address string) error {
	l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("listening")
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n",
			r.Header.Get("Upgrade"))
		_, _ = io.Copy(conn, buffered)
	})
	return (&http.Server{ReadHeaderTimeout: time.Minute, Handler: handler}).Serve(l)
}
