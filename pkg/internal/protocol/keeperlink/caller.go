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

// Caller is who the front says that a request is from.
type Caller struct {
	User    string     `json:"user"`
	Groups  []string   `json:"groups"`
	Address netip.Addr `json:"address"`
	// IsProvider is true for the provider. No address range keeps it out, and it is not use.
	IsProvider bool `json:"own,omitempty"`
}

// Encode returns the value of a CallerHeader.
func (c Caller) Encode() string {
	raw, _ := json.Marshal(c) //nolint:errchkjson // an address always has a text
	return base64.StdEncoding.EncodeToString(raw)
}

// DecodeCaller reads the value of a CallerHeader.
func DecodeCaller(value string) (c Caller, err error) {
	raw, err := base64.StdEncoding.DecodeString(value)
	if err == nil {
		err = json.Unmarshal(raw, &c)
	}
	return c, err
}
