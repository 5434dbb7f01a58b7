//go:build !unix

package kubeconfigfile

import "os"

// keepOwner does nothing, because a new file inherits its folder's permissions here.
func keepOwner(*os.File, string) {}
