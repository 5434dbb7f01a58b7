package components

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// omission names the one line of a module's file that holds a text.
type omission struct{ module, file, holding string }

// applyOmission has the build use a copy of the module: Go lets nothing overlay its module cache.
func (p *pin) applyOmission(ctx context.Context, work string) error {
	if p.omit == (omission{}) {
		return nil
	}
	original, err := p.moduleDir(ctx, work, p.omit.module)
	if err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(work, "source"), os.DirFS(original)); err != nil {
		return err
	}
	file := filepath.Join(work, "source", p.omit.file)
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if found := strings.Count(string(content), p.omit.holding); found != 1 {
		return fmt.Errorf("%s has the line to leave out %d times", p.omit.file, found)
	}
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(content))), func(line string) bool { return strings.Contains(line, p.omit.holding) })
	if err := os.WriteFile(file, []byte(strings.Join(lines, "")), 0o644); err != nil {
		return err
	}
	return p.runGo(ctx, work, func(string) {}, "mod", "edit", "-replace="+p.omit.module+"=./source")
}
