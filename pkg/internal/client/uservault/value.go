package uservault

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// A vault holds JSON, which has no bytes. So a value that is not UTF-8 is stored as base64, with this
// after it. Decoders of base64 skip it, and unlike a mark in the metadata, it is part of the version.
const binaryMark = "\n\n"

// Encoded reports whether a value is stored as base64.
func Encoded(value []byte) bool {
	_, looksEncoded := decodeBinary(string(value))
	return looksEncoded || !utf8.Valid(value)
}

func encode(value []byte) string {
	if Encoded(value) {
		return base64.StdEncoding.EncodeToString(value) + binaryMark
	}
	return string(value)
}

// decodeBinary accepts only what encode can have made of a value.
func decodeBinary(stored string) ([]byte, bool) {
	text, marked := strings.CutSuffix(stored, binaryMark)
	if !marked || strings.ContainsAny(text, "\r\n") {
		return nil, false
	}
	value, err := base64.StdEncoding.Strict().DecodeString(text)
	return value, err == nil && Encoded(value)
}

// decode gives what another client stored as a number or an object as its JSON, as External Secrets does.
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
