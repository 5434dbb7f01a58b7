// Wiretap relays the socket of a running keeper until it gets SIGTERM, and then prints the first exchange of each
// operation. scripts/record-fixtures.sh runs it.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
)

type exchange struct {
	Request json.RawMessage   `json:"request"`
	Files   int               `json:"files"`
	Replies []json.RawMessage `json:"replies"`
}

type tap struct {
	keeper string
	mu     sync.Mutex
	byOp   map[string]*exchange
}

func main() {
	socket := os.Args[1]
	t := &tap{keeper: socket + ".tapped", byOp: map[string]*exchange{}}
	if err := os.Rename(socket, t.keeper); err != nil {
		log.Fatal(err)
	}
	l, err := fdpass.Listen(socket)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	for conn := range fdpass.Accepted(ctx, l) {
		go t.relay(conn)
	}
	stop()

	t.mu.Lock()
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	if err := out.Encode(t.byOp); err != nil {
		log.Fatal(err)
	}
}

// relay forwards one exchange, and records it if it is the first of its operation.
func (t *tap) relay(caller fdpass.Conn) {
	defer caller.Close()
	var (
		seen    exchange
		request struct{ Op string }
		sockets []syscall.Conn
	)
	files, err := caller.Receive(&seen.Request)
	if err != nil || json.Unmarshal(seen.Request, &request) != nil {
		return
	}
	defer files.Close()
	for _, file := range files {
		sockets = append(sockets, file)
	}
	keeper, err := fdpass.Dial(t.keeper)
	if err != nil {
		return
	}
	defer keeper.Close()
	t.mu.Lock()
	seen.Files = len(files)
	if t.byOp[request.Op] == nil {
		t.byOp[request.Op] = &seen
	}
	t.mu.Unlock()
	for err = keeper.Send(seen.Request, sockets...); err == nil; {
		var reply json.RawMessage
		if _, err = keeper.Receive(&reply); err == nil {
			t.mu.Lock()
			seen.Replies = append(seen.Replies, reply)
			t.mu.Unlock()
			err = caller.Send(reply)
		}
	}
}
