package filehash

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const abcSHA256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

var someTime = time.Unix(1_700_000_000, 0)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// setUp returns a file that holds "abc", and points the user's cache at cacheDir.
func setUp(t *testing.T, cacheDir string) string {
	t.Setenv("HOME", cacheDir)
	t.Setenv("XDG_CACHE_HOME", cacheDir)
	path := filepath.Join(t.TempDir(), "file")
	rewrite(t, path, "abc", someTime)
	return path
}

func rewrite(t *testing.T, path, text string, modified time.Time) {
	must(t, os.WriteFile(path, []byte(text), 0o644))
	must(t, os.Chtimes(path, modified, modified))
}

func sum(t *testing.T, path string) string {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	s, err := SHA256(file)
	must(t, err)
	must(t, file.Close())
	return s
}

func TestAFileIsReadAgainOnlyIfItsSizeOrTimeChanges(t *testing.T) {
	for _, c := range []struct {
		text     string
		modified time.Time
		want     string
	}{
		{"xyz", someTime, abcSHA256},
		{"xyz", someTime.Add(time.Second), hashText("xyz")},
		{"wxyz", someTime, hashText("wxyz")},
	} {
		path := setUp(t, t.TempDir())
		sum(t, path)
		rewrite(t, path, c.text, c.modified)
		if got := sum(t, path); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestARememberedHashIsFoundThroughALink(t *testing.T) {
	path := setUp(t, t.TempDir())
	must(t, os.Symlink(path, path+".link"))
	Remember(path, hashText("told"))
	if got := sum(t, path+".link"); got != hashText("told") {
		t.Errorf("got %s", got)
	}
}

func TestDamagedAndForeignRecordsAreIgnored(t *testing.T) {
	path := setUp(t, t.TempDir())
	wrong := hashText("wrong")
	Remember(path, wrong)
	dir, err := os.UserCacheDir()
	must(t, err)
	records, err := filepath.Glob(filepath.Join(dir, "baton/sha256/*.json"))
	must(t, err)
	record, err := os.ReadFile(records[0])
	must(t, err)
	for _, damaged := range [][]byte{
		nil,
		record[:len(record)-1],
		bytes.Replace(record, []byte(`"version":1`), []byte(`"version":2`), 1),
		bytes.Replace(record, []byte(wrong), []byte(strings.Repeat("0", 64)), 1),
	} {
		must(t, os.WriteFile(records[0], damaged, 0o644))
		if got := sum(t, path); got != abcSHA256 {
			t.Errorf("with record %s: got %s", damaged, got)
		}
	}
}

func TestWorksWithoutACache(t *testing.T) {
	notAFolder := setUp(t, "")
	for _, cacheDir := range []string{"", notAFolder} {
		if got := sum(t, setUp(t, cacheDir)); got != abcSHA256 {
			t.Errorf("cache at %q: got %s", cacheDir, got)
		}
	}
}
