package vault

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/openbao/openbao/api/v2"
)

// Status returns the HTTP status of a server's refusal, or zero for any other error.
func Status(err error) int {
	if refusal, ok := errors.AsType[*api.ResponseError](err); ok {
		return refusal.StatusCode
	}
	brief, _ := errors.AsType[briefError](err)
	return brief.status
}

// Brief puts a server's refusal, which the library words on many lines, on one.
func Brief(err error) error {
	refusal, ok := errors.AsType[*api.ResponseError](err)
	if !ok {
		return err
	}
	_, path, _ := strings.Cut(refusal.URL, "/v1/")
	reasons := strings.Join(strings.Fields(strings.Join(refusal.Errors, "; ")), " ")
	text := fmt.Sprintf("the vault server answers %s %s with %d: %s", refusal.HTTPMethod, path, refusal.StatusCode, reasons)
	return briefError{text, refusal.StatusCode}
}

type briefError struct {
	text   string
	status int
}

func (e briefError) Error() string { return e.text }

// UnlessMounted takes an engine or a login that is there already for a success.
func UnlessMounted(err error) error {
	if Status(err) == http.StatusBadRequest && strings.Contains(err.Error(), "already in use") {
		return nil
	}
	return err
}

func orNoToken(err error) error {
	if err == nil {
		return errors.New("the answer holds no token")
	}
	return err
}
