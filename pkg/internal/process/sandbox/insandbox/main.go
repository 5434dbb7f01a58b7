// Command insandbox lets the benchmarks run a bare program, with nothing of Slipway's around it,
// and still out of reach of the host.
//
//	insandbox DIR PROGRAM ARG...
//
// Descriptor 3 is a SOCK_SEQPACKET socket, on which insandbox first sends the program's pid. It answers each port
// that it then receives with a connection to that port in the sandbox, or with no file if the port is closed.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
)

func main() {
	sandbox.Init()
	if err := run(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(dir, program string, args []string) error {
	caller, err := fdpass.FromFile(os.NewFile(3, "caller"))
	if err != nil {
		return err
	}
	box, err := sandbox.Start(sandbox.Spec{
		Program: program, Name: filepath.Base(program), Args: args, Env: []string{"HOME=" + sandbox.DataDir},
		Hostname: "bare", Dir: dir, Output: os.Stderr,
	})
	if err != nil {
		return err
	}
	defer box.Kill()
	for err = caller.Send(box.PID); err == nil; {
		var port uint16
		if _, receiveErr := caller.Receive(&port); receiveErr != nil {
			return nil // The caller closes the socket when it is done.
		}
		conn, dialErr := box.Dial(context.Background(), port)
		if dialErr != nil {
			err = caller.Send(port)
			continue
		}
		err = caller.Send(port, conn.(syscall.Conn))
		conn.Close()
	}
	return err
}
