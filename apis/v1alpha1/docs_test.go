package v1alpha1_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const root = "../.."

var (
	fencedCode     = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	inlineCode     = regexp.MustCompile("`([^`\n]+)`")
	link           = regexp.MustCompile(`\]\(([^)]+)\)`)
	heading        = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnAnchor  = regexp.MustCompile(`[^\pL\pN _-]`)
	tableOfReasons = regexp.MustCompile(`(?m)^\| Reason \|.*\n((?:\|.*\n)+)`)
)

func TestTroubleshootingHasEveryReason(t *testing.T) {
	page := prose(t, filepath.Join(root, "docs/troubleshooting.md"))
	listed := map[string]bool{}
	for _, table := range tableOfReasons.FindAllStringSubmatch(page, -1) {
		for row := range strings.Lines(table[1]) {
			for _, reason := range inlineCode.FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
				listed[reason[1]] = true
			}
		}
	}

	declared := declaredReasons(t)
	for reason := range declared {
		if !listed[reason] {
			t.Errorf("docs/troubleshooting.md has no row for the reason %s", reason)
		}
	}
	for reason := range listed {
		if !declared[reason] {
			t.Errorf("docs/troubleshooting.md has a row for %s, which is not a declared reason", reason)
		}
	}
}

func TestLinksResolve(t *testing.T) {
	var pages []string
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		pages = append(pages, glob(t, filepath.Join(root, pattern))...)
	}
	for _, page := range pages {
		for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(prose(t, page), ""), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, hasAnchor := strings.Cut(match[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, match[1], err)
				continue
			}
			if hasAnchor && !anchors(t, target)[anchor] {
				t.Errorf("%s links to %s: there is no such heading", page, match[1])
			}
		}
	}
}

// declaredReasons returns the values of the Reason constants that are not deprecated, and of the ClaimPhase constants,
// which are a NodeClaim's reasons.
func declaredReasons(t *testing.T) map[string]bool {
	t.Helper()
	reasons := map[string]bool{}
	for _, path := range glob(t, "*.go") {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok || strings.Contains(spec.Doc.Text(), "Deprecated:") {
				continue
			}
			kind, typed := spec.Type.(*ast.Ident)
			isPhase := typed && kind.Name == "ClaimPhase"
			for i, value := range spec.Values {
				if !isPhase && !strings.HasPrefix(spec.Names[i].Name, "Reason") {
					continue
				}
				literal, ok := value.(*ast.BasicLit)
				if !ok {
					t.Fatalf("%s is not a string literal", spec.Names[i])
				}
				reason, err := strconv.Unquote(literal.Value)
				if err != nil {
					t.Fatalf("%s: %v", spec.Names[i], err)
				}
				reasons[reason] = true
			}
		}
	}
	return reasons
}

// anchors returns the anchors of a page's headings. Like GitHub, it numbers repeated headings.
func anchors(t *testing.T, page string) map[string]bool {
	t.Helper()
	found := map[string]bool{}
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		name := strings.ReplaceAll(notInAnAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		anchor := name
		for n := 1; found[anchor]; n++ {
			anchor = name + "-" + strconv.Itoa(n)
		}
		found[anchor] = true
	}
	return found
}

// prose returns a page without its code blocks, because a shell comment looks like a heading.
func prose(t *testing.T, page string) string {
	t.Helper()
	return fencedCode.ReplaceAllString(readFile(t, page), "")
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("find %s: %d files, %v", pattern, len(paths), err)
	}
	return paths
}
