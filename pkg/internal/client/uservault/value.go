package uservault

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// base64Suffix marks a value that is stored as base64. A value that is not UTF-8 has to be, because a vault stores
// JSON. Base64 decoders skip the suffix. Unlike a flag in the secret's metadata, it belongs to one version.
const base64Suffix = "\n\n"

// StoredAsBase64 reports whether Put encodes a value: if it is not UTF-8, or would be mistaken for an encoded value.
func StoredAsBase64(value []byte) bool {
	_, looksEncoded := decodeBinary(string(value))
	return looksEncoded || !utf8.Valid(value)
}

func encode(value []byte) string {
	if StoredAsBase64(value) {
		return base64.StdEncoding.EncodeToString(value) + base64Suffix
	}
	return string(value)
}

// decodeBinary accepts only a string that encode could have produced from a binary value.
func decodeBinary(stored string) ([]byte, bool) {
	text, marked := strings.CutSuffix(stored, base64Suffix)
	if !marked || strings.ContainsAny(text, "\r\n") {
		return nil, false
	}
	value, err := base64.StdEncoding.Strict().DecodeString(text)
	return value, err == nil && StoredAsBase64(value)
}

// decode reverses encode. A number or an object that another client has stored is returned as JSON, as External
// Secrets does.
func decode(stored any) []byte {
	text, isText := stored.(string)
	if !isText {
		raw, _ := json.Marshal(stored) //nolint:errchkjson // it came from JSON
		return raw
	}
	if value, ok := decodeBinary(text); ok {
		return value
	}
	return []byte(text)
}
