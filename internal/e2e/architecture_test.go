package e2e

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

func TestArchitectureNamesEveryPackage(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	err = fs.WalkDir(os.DirFS(".."), ".", func(folder string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || folder == "." {
			return err
		}
		name := path.Base(folder)
		if strings.HasPrefix(name, "_") || strings.HasPrefix(name, "test") || strings.HasSuffix(name, "test") {
			return fs.SkipDir
		}
		sources, err := fs.Glob(os.DirFS(".."), folder+"/*.go")
		if len(sources) > 0 && !regexp.MustCompile("[`/]"+name+"`").Match(page) {
			t.Errorf("docs/architecture.md does not name internal/%s: add it to the table of packages", folder)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
