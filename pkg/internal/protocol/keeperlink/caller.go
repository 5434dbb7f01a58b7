package keeperlink

import (
	"encoding/base64"
	"encoding/json"
	"net/netip"
)

// The provider's users inside a cluster.
const (
	ScalerUser          = "slipway:scaler"
	CloudControllerUser = "slipway:cloud-controller"
)

// Caller identifies the sender of a request. The front sends it to the keeper in a relay.CallerHeader.
type Caller struct {
	User    string     `json:"user"`
	Groups  []string   `json:"groups"`
	Address netip.Addr `json:"address"`
	// IsProvider exempts a request from the address ranges and the limits. Such a request does not keep a cluster
	// awake.
	IsProvider bool `json:"own,omitempty"`

	// Direct marks a request of the direct route whose TLS the front has terminated. It has no User: the keeper
	// authenticates it, by Certificate or by its bearer token.
	Direct bool `json:"direct,omitempty"`
	// Certificate is the client's certificate, in DER. The client has proved to the front that it holds the key.
	Certificate []byte `json:"certificate,omitempty"`
}

// Encode returns the value of a relay.CallerHeader.
func (c Caller) Encode() string {
	raw, _ := json.Marshal(c) //nolint:errchkjson // an address can always be marshaled
	return base64.StdEncoding.EncodeToString(raw)
}

// DecodeCaller reads the value of a relay.CallerHeader.
func DecodeCaller(value string) (c Caller, err error) {
	raw, err := base64.StdEncoding.DecodeString(value)
	if err == nil {
		err = json.Unmarshal(raw, &c)
	}
	return c, err
}
