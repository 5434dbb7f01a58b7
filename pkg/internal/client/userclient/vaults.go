package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"

	"slipway.dev/slipway/apis/v1alpha1"
)

// VaultClient finds the workspace's one Vault.
type VaultClient struct{ kindClient[v1alpha1.Vault] }

// WaitForDefault returns the workspace's Vault. If the provider is still setting it up, it waits, and prints why to
// out. The result has a Ready condition, which need not be true: a Vault that has failed may serve again by now.
func (c VaultClient) WaitForDefault(ctx context.Context, out io.Writer) (*v1alpha1.Vault, error) {
	lastMessage := errNoAnswer.Error()
	isSetUp := func(vault *v1alpha1.Vault) (bool, error) {
		if vault == nil {
			return false, nil
		}
		ready := readyCondition(vault.Status.Conditions)
		if hasReason(ready, v1alpha1.ReasonNotInstalled) {
			return false, errors.New(ready.Message)
		}
		starting := hasReason(ready, v1alpha1.ReasonStarting, v1alpha1.ReasonInstalling)
		if starting && ready.Message != lastMessage {
			lastMessage = ready.Message
			fmt.Fprintln(out, "waiting:", lastMessage)
		}
		return ready != nil && !starting, nil
	}

	vault, err := c.getOrWait(ctx, v1alpha1.VaultName, isSetUp)
	if timedOut(err) {
		return nil, fmt.Errorf("the Vault is not Ready: %s", lastMessage)
	}
	return vault, err
}
