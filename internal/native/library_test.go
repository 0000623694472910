package native

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestALibraryThatCannotBeHadIsExplained(t *testing.T) {
	prefix := t.TempDir()
	for _, name := range []string{"bin/tool", "lib/libbroken.so"} {
		path := filepath.Join(prefix, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", filepath.Join(prefix, "bin"))
	for file, want := range map[string]string{
		"libabsent.so": "Thing (libabsent.so) was not found: install it, or give its path in $THING",
		"libbroken.so": "Thing (" + filepath.Join(prefix, "lib/libbroken.so") + ") does not load",
	} {
		if errUnsupported != nil {
			want = "without -tags static"
		}
		_, err := Search{Title: "Thing", Variable: "THING", Files: []string{file}, Folders: Prefixes("lib", "tool"), Remedy: "install it"}.Open()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
