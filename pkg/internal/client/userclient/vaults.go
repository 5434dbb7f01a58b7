package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Vault returns the workspace's Vault. It waits for one that is on its way, and says so on progress.
func (w *Workspace) Vault(ctx context.Context, progress io.Writer) (*v1alpha1.Vault, error) {
	vaults, why := kube.Vaults.On(w.Client), noAnswer
	settled := func(v *v1alpha1.Vault) (bool, error) {
		if v == nil {
			return false, nil
		}
		ready := meta.FindStatusCondition(v.Status.Conditions, v1alpha1.ConditionReady)
		switch {
		case ready == nil:
			return false, nil
		case ready.Reason == v1alpha1.ReasonNotInstalled:
			return false, errors.New(ready.Message)
		case ready.Reason != v1alpha1.ReasonStarting && ready.Reason != v1alpha1.ReasonInstalling:
			return true, nil // it may serve again by now
		case why != ready.Message:
			why = ready.Message
			fmt.Fprintln(progress, "waiting:", why)
		}
		return false, nil
	}
	vault, err := vaults.Get(ctx, v1alpha1.VaultName)
	switch {
	case err == nil:
		if done, err := settled(vault); done || err != nil {
			return vault, err
		}
	case kube.IsObjectNotFound(err, v1alpha1.VaultName):
	case apierrors.IsNotFound(err), apierrors.IsUnauthorized(err):
		if err := w.CheckBound(ctx, ""); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("the binding of %s has no vaults: ask the operator to run slipway install again", w.Path)
	default:
		return nil, err
	}
	if vault, err = vaults.Until(ctx, v1alpha1.VaultName, settled); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("the Vault is not Ready: %s", why)
	}
	return vault, err
}
