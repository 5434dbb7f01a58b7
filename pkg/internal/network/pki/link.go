package pki

import "crypto/tls"

// Link is mutual TLS between one sandboxed program and a port on its loopback. A tenant can make such a program dial
// that port, so listening only on the loopback is no protection.
type Link struct {
	// CA, in PEM, and Client are for the program.
	CA     string
	Client Pair
	Server *tls.Config
}

// NewLink returns a Link with a new CA of its own.
func NewLink(name string) (Link, error) {
	ca, err := NewCA(name + "-ca")
	if err != nil {
		return Link{}, err
	}
	client, err := ca.Issue(Leaf{Name: name + "-client"})
	if err != nil {
		return Link{}, err
	}
	server, err := ca.IssueTLS(Leaf{Name: name, Hosts: []string{"127.0.0.1"}})
	return Link{CA: ca.Cert, Client: client, Server: &tls.Config{
		Certificates: []tls.Certificate{server},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    ca.Pool(),
		MinVersion:   tls.VersionTLS13,
	}}, err
}
