package relay

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
)

// A browser's WebSocket cannot set an Authorization header, so Kubernetes also accepts a token as a subprotocol.
const (
	protocolHeader      = "Sec-Websocket-Protocol"
	tokenProtocolPrefix = "base64url.bearer.authorization.k8s.io." //nolint:gosec // a prefix, not a token
)

func protocols(header http.Header) (all []string) {
	for _, value := range header[protocolHeader] {
		for protocol := range strings.SplitSeq(value, ",") {
			all = append(all, strings.TrimSpace(protocol))
		}
	}
	return all
}

// Token returns a request's bearer token, from the Authorization header or a WebSocket subprotocol.
func Token(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	for _, protocol := range protocols(r.Header) {
		if encoded, ok := strings.CutPrefix(protocol, tokenProtocolPrefix); ok {
			token, _ := base64.RawURLEncoding.DecodeString(encoded) // a malformed token fails verification later
			return string(token)
		}
	}
	return ""
}

// DropTokens removes a bearer token from both the Authorization header and the WebSocket subprotocols.
func DropTokens(header http.Header) {
	kept := slices.DeleteFunc(protocols(header), func(protocol string) bool {
		return strings.HasPrefix(protocol, tokenProtocolPrefix)
	})
	header.Del("Authorization")
	header.Del(protocolHeader)
	if len(kept) > 0 {
		header.Set(protocolHeader, strings.Join(kept, ","))
	}
}
