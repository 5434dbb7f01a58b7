package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

const maxHeaderBytes = 4 << 10

var errRefused = errors.New("nothing listens on the forwarded port")

// Client is the keeper's end of a tunnel. It is safe for concurrent use.
type Client struct {
	conn *http.ClientConn
	done chan struct{}
}

// Accept answers an upgrade request whose Offer has been read and accepted. It takes over the connection.
func Accept(w http.ResponseWriter, r *http.Request) (*Client, error) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	const response = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + upgradeProtocol
	if _, err := io.WriteString(conn, response+"\r\n\r\n"); err != nil {
		conn.Close()
		return nil, err
	}

	transport := &http.Transport{
		// The struct hides that conn has TLS, and which protocol that has negotiated.
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return struct{ net.Conn }{conn}, nil
		},
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	transport.Protocols, transport.HTTP2 = http2Only()
	c := &Client{done: make(chan struct{})}
	if c.conn, err = transport.NewClientConn(r.Context(), "http", "tunnel:80"); err != nil {
		conn.Close()
		return nil, err
	}
	markDone := sync.OnceFunc(func() { close(c.done) })
	checkState := func(conn *http.ClientConn) {
		if conn.Err() != nil {
			markDone()
		}
	}
	c.conn.SetStateHook(checkState)
	checkState(c.conn)
	return c, nil
}

// Done is closed when the tunnel has broken, or the other end has closed it.
func (c *Client) Done() <-chan struct{} { return c.done }

// Close ends the tunnel and all its connections.
func (c *Client) Close() { c.conn.Close() }

// Dial connects to the Target at a position in the Offer. ctx limits only the dial.
func (c *Client) Dial(ctx context.Context, position int) (net.Conn, error) {
	streamCtx, endStream := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, endStream)()
	near, far := net.Pipe()
	context.AfterFunc(streamCtx, func() { far.Close() })
	// far cannot be the request's body: the transport closes that once the response has arrived, and not been read.
	body, bodyWriter := io.Pipe()
	go func() {
		_, _ = io.Copy(bodyWriter, far) // an error ends the connection, as EOF does
		bodyWriter.Close()
	}()

	resp, err := c.post(streamCtx, connectPath+strconv.Itoa(position), body) //nolint:bodyclose // after the copy
	if err != nil {
		endStream()
		return nil, err
	}
	go func() {
		_, _ = io.Copy(far, resp.Body)
		resp.Body.Close()
		endStream()
	}()
	return near, nil
}

// Report tells the other end that all its Targets lead to the tunnel if problem is nil, and otherwise why not.
func (c *Client) Report(ctx context.Context, problem error) error {
	var message string
	if problem != nil {
		message = problem.Error()
	}
	resp, err := c.post(ctx, statusPath, strings.NewReader(message))
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func (c *Client) post(ctx context.Context, path string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://tunnel"+path, body)
	if err != nil {
		return nil, err
	}
	resp, err := c.conn.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("the forward has broken: %w", err)
	}
	if resp.StatusCode != http.StatusOK {
		resp.Body.Close()
		return nil, errRefused
	}
	return resp, nil
}
