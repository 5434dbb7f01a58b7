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
	files  []addedFile
	edits  []edit
}

type addedFile struct{ path, content string }

// edit replaces the text from, which must occur exactly once in a file. If through is set, the replaced text extends to
// the end of the next occurrence of through. The order of the fields is part of the cache key.
type edit struct{ file, from, through, to string }

// keyText returns the patch's part of the cache key.
func (p patch) keyText() (text string) {
	for _, f := range p.files {
		text += fmt.Sprintf("%q", f)
	}
	for _, e := range p.edits {
		text += fmt.Sprintf("%q", e)
	}
	return text
}

// applyPatch makes the build use a patched copy of the module, because Go allows no overlay on its module cache.
func (p *pin) applyPatch(ctx context.Context, workDir string, patch patch) error {
	original, err := p.downloadModule(ctx, workDir, patch.module)
	if err != nil {
		return err
	}
	// The binary records the copy's folder, from whose name scripts/licenses.sh learns which module was copied.
	origin, err := p.goValue(ctx, workDir, "list", "-mod=readonly", "-m",
		"-f={{with or .Replace .}}{{.Path}}@{{.Version}}{{end}}", patch.module)
	if err != nil {
		return err
	}
	folder := "./patched/" + origin
	source := filepath.Join(workDir, folder)
	if err := os.CopyFS(source, os.DirFS(original)); err != nil {
		return err
	}
	for _, f := range patch.files {
		path := filepath.Join(source, f.path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(f.content), 0o644); err != nil {
			return err
		}
	}
	for _, e := range patch.edits {
		if err := e.apply(source); err != nil {
			return err
		}
	}
	_, err = p.runGo(ctx, workDir, nil, "mod", "edit", "-replace="+patch.module+"="+folder)
	return err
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
	before, rest, _ := strings.Cut(string(content), e.from)
	_, after, found := strings.Cut(rest, e.through)
	if !found {
		return fmt.Errorf("%s lacks the end of the text to replace", e.file)
	}
	return os.WriteFile(file, []byte(before+e.to+after), 0o644)
}
