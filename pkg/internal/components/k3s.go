package components

import (
	_ "embed"
	"slices"
)

// These files compile only inside k3s's build.
var (
	//go:embed _k3s/slipway.go
	k3sTiming string
	//go:embed _k3s/collector.go
	k3sCollector string
)

// k3sPatches shorten k3s's start and its thaw, and let a keeper set its garbage collector. None of them applies unless
// a keeper has started k3s, and a keeper depends on none of them. docs/reference/components.md lists the changes, and
// scripts/licenses.sh names the files. Every string in them is part of k3s's cache key.
var k3sPatches = []patch{
	{
		module: "github.com/k3s-io/k3s",
		files:  []addedFile{{"pkg/collector/collector.go", k3sCollector}},
		edits: slices.Concat(
			[]edit{addImport("cmd/server/main.go", `_ "github.com/k3s-io/k3s/pkg/collector"`)},
			// k3s starts its controllers only when a poll has found the apiserver ready.
			callSlipway("pkg/util/api.go",
				"(ctx, time.Second*2, timeout,", "(ctx, slipway.PollInterval(time.Second*2), timeout,"),
			// k3s keeps a slow hash of its token in memory, and computes it again for each of its own requests. A slow
			// hash protects a password that can be guessed, and a keeper's token has 260 random bits.
			[]edit{addImport(k3sPasswordFile, `hashing "github.com/k3s-io/k3s/pkg/authenticator/hash"`)},
			callSlipway(k3sPasswordFile, "hash, err := nodepassword.Hasher.CreateHash(", `hasher := nodepassword.Hasher
		if slipway.HasKeeper {
			hasher = hashing.SCrypt{N: 1, R: 1, P: 1, KeyLen: 64, SaltLen: 8}
		}
		hash, err := hasher.CreateHash(`),
		),
	},
	{
		// Two steps of the apiserver's start each wait for a second before their first attempt.
		module: "k8s.io/kubernetes",
		edits: slices.Concat(
			callSlipway("pkg/registry/rbac/rest/storage_rbac.go",
				"wait.Poll(1*time.Second,", "wait.Poll(slipway.PollInterval(time.Second),"),
			callSlipway("pkg/registry/scheduling/rest/storage_scheduling.go",
				"wait.Poll(1*time.Second,", "wait.Poll(slipway.PollInterval(time.Second),"),
		),
	},
	{
		module: "k8s.io/apiserver",
		files:  []addedFile{{"pkg/slipway/slipway.go", k3sTiming}},
		edits: slices.Concat(
			// At a thaw, hundreds of watches would end and start again, and the cache of every kind would be checked.
			callSlipway("pkg/endpoints/handlers/get.go", `klog.V(3).InfoS("Starting watch",`,
				"timeout = slipway.WatchTimeout(req, timeout)\n"+`klog.V(3).InfoS("Starting watch",`),
			callSlipway("pkg/storage/cacher/delegator.go", "(stopCh), c.check,", "(stopCh), slipway.Delayed(c.check),"),
			callSlipway("pkg/storage/etcd3/stats.go",
				"(sc.stop), sc.cleanKeysIfNeeded,", "(sc.stop), slipway.Delayed(sc.cleanKeysIfNeeded),"),
			// A slot's certificates never change. Watching them would take an eighth of a user's inotify instances.
			callSlipway("pkg/server/dynamiccertificates/dynamic_cafile_content.go", k3sNewWatcher, k3sNoWatcher),
			callSlipway("pkg/server/dynamiccertificates/dynamic_serving_content.go", k3sNewWatcher, k3sNoWatcher),
		),
	},
	{
		// Every five minutes, and so at a thaw, the OpenAPI document of every CRD would be built again.
		module: "k8s.io/apiextensions-apiserver",
		edits: callSlipway("pkg/apiserver/apiserver.go",
			"(crdClient, 5*time.Minute)", "(crdClient, slipway.ResyncPeriod(5*time.Minute))"),
	},
}

const (
	k3sPasswordFile = "pkg/authenticator/passwordfile/passwordfile.go"
	k3sNewWatcher   = "w, err := fsnotify.NewWatcher()"
	k3sNoWatcher    = "if slipway.HasKeeper { <-stopCh; return nil }\n" + k3sNewWatcher
)

// callSlipway returns the edits that replace a text by one that uses the package in _k3s/slipway.go.
func callSlipway(file, from, to string) []edit {
	return []edit{addImport(file, `"k8s.io/apiserver/pkg/slipway"`), {file: file, from: from, to: to}}
}

func addImport(file, spec string) edit {
	return edit{file: file, from: "\nimport (", to: "\nimport " + spec + "\nimport ("}
}
