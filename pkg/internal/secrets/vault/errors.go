package vault

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/openbao/openbao/api/v2"
)

// statusError is an error response of the server, as one line.
type statusError struct {
	error
	code int
}

// StatusCode returns the HTTP status of an error response of the server, or 0 for any other error.
func StatusCode(err error) int {
	if response, ok := errors.AsType[*api.ResponseError](err); ok {
		return response.StatusCode
	}
	status, _ := errors.AsType[statusError](err)
	return status.code
}

// OneLineError rewords an error response, which the vault library spreads over many lines, as one line. It returns any
// other error unchanged.
func OneLineError(err error) error {
	response, ok := errors.AsType[*api.ResponseError](err)
	if !ok {
		return err
	}
	_, path, _ := strings.Cut(response.URL, "/v1/")
	reasons := strings.Join(strings.Fields(strings.Join(response.Errors, "; ")), " ")
	err = fmt.Errorf("the vault server answers %s %s with %d: %s",
		response.HTTPMethod, path, response.StatusCode, reasons)
	return statusError{err, response.StatusCode}
}

// IgnoreAlreadyMounted returns nil if err says that an engine or an auth method is already mounted, and otherwise err.
func IgnoreAlreadyMounted(err error) error {
	if StatusCode(err) == http.StatusBadRequest && strings.Contains(err.Error(), "already in use") {
		return nil
	}
	return err
}

// tokenFrom returns the token from the result of a request that issues one.
func tokenFrom(response *api.Secret, err error) (string, error) {
	if token, _ := response.TokenID(); token != "" {
		return token, nil
	}
	return "", cmp.Or(err, errors.New("the response has no token"))
}
