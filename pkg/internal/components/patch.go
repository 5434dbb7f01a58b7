package components

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// patch is what Slipway changes in one module's source.
type patch struct {
	module string
	edits  []edit
}

// edit replaces a text that stands once in a file.
type edit struct{ file, from, to string }

// kcpPatch mends two faults that later releases do not have. scripts/licenses.sh names the files.
var kcpPatch = patch{module: "github.com/kcp-dev/kcp", edits: []edit{
	// kcp watches Events under both of their API groups. With a claim on Events, it then adds the claim's
	// label under one and removes it under the other, for ever, on more than a core. The edit makes that line a comment.
	{file: "pkg/informer/informer.go", from: `gvrFor("events.k8s.io", "v1", "events"):`, to: "//"},
	// The first request for /openapi/v3, which "kubectl apply" makes, builds all groups' documents at once. They
	// write to the same definitions, which now and then ends kcp. Given none, each build makes its own.
	{
		file: "pkg/server/openapiv3/servicecache.go",
		from: "AdaptWebServices(ws), c.config)",
		to:   "AdaptWebServices(ws), func(own common.OpenAPIV3Config) *common.OpenAPIV3Config { own.Definitions = nil; return &own }(*c.config))",
	},
}}

// recipe is the patch's part of a pin's key. It is empty if there is no patch.
func (p patch) recipe() (text string) {
	for _, e := range p.edits {
		text += fmt.Sprintf("%q", e)
	}
	return text
}

// applyPatch has the build use a copy of the module: Go lets nothing overlay its module cache.
func (p *pin) applyPatch(ctx context.Context, work string) error {
	if len(p.patch.edits) == 0 {
		return nil
	}
	original, err := p.moduleDir(ctx, work, p.patch.module)
	if err != nil {
		return err
	}
	source := filepath.Join(work, "source")
	if err := os.CopyFS(source, os.DirFS(original)); err != nil {
		return err
	}
	for _, e := range p.patch.edits {
		if err := e.apply(source); err != nil {
			return err
		}
	}
	return p.runGo(ctx, work, func(string) {}, "mod", "edit", "-replace="+p.patch.module+"=./source")
}

func (e edit) apply(source string) error {
	file := filepath.Join(source, e.file)
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if found := strings.Count(string(content), e.from); found != 1 {
		return fmt.Errorf("%s has the text to replace %d times", e.file, found)
	}
	return os.WriteFile(file, []byte(strings.Replace(string(content), e.from, e.to, 1)), 0o644)
}
