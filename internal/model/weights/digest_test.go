package weights

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"baton/internal/testmodel"
)

// hubSnapshot lays out one file as a hub cache does.
func hubSnapshot(t *testing.T, data []byte) (dir, blob string) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	name := fmt.Sprintf("blobs/%x", sha256.Sum256(data))
	dir, blob = filepath.Join(root, "snapshots", "commit"), filepath.Join(root, name)
	must(t, os.MkdirAll(dir, 0o755))
	must(t, os.Mkdir(filepath.Dir(blob), 0o755))
	must(t, os.WriteFile(blob, data, 0o644))
	must(t, os.Symlink("../../"+name, filepath.Join(dir, SingleFile)))
	return dir, blob
}

func flipLastByte(t *testing.T, path string) {
	data, err := os.ReadFile(path)
	must(t, err)
	data[len(data)-1] ^= 1
	must(t, os.WriteFile(path, data, 0o644))
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Minute))) // file times are coarse
}

func TestDigestFollowsTheBytesNotThePlace(t *testing.T) {
	data := vectorFile("a", "F16", 1, []byte("aa"))
	plain := digest(t, open(t, folder(t, map[string][]byte{SingleFile: data})))
	dir, blob := hubSnapshot(t, data)
	if got := digest(t, open(t, dir)); got != plain {
		t.Errorf("in a hub cache the digest is %s, not %s", got, plain)
	}

	// huggingface_hub may move a blob to a shared store, under another kind of hash.
	shared := filepath.Join(filepath.Dir(blob), strings.Repeat("0", 64))
	must(t, os.Rename(blob, shared))
	must(t, os.Symlink(shared, blob))
	if got := digest(t, open(t, dir)); got != plain {
		t.Errorf("in a shared store the digest is %s, not %s", got, plain)
	}

	other := folder(t, map[string][]byte{SingleFile: vectorFile("a", "F16", 1, []byte("ab"))})
	if digest(t, open(t, other)) == plain {
		t.Error("other values have the same digest")
	}
}

func TestDigestCoversEveryShard(t *testing.T) {
	dir := testmodel.Copy(t, "llama3")
	shards, err := filepath.Glob(filepath.Join(dir, "*.safetensors"))
	must(t, err)
	seen := map[string]bool{digest(t, open(t, dir)): true}
	for _, path := range shards {
		flipLastByte(t, path)
		seen[digest(t, open(t, dir))] = true
	}
	if len(shards) < 2 || len(seen) != len(shards)+1 {
		t.Errorf("changing %d shards gave %d digests", len(shards), len(seen))
	}
}

func TestDigestCatchesABlobDamagedInPlace(t *testing.T) {
	dir, blob := hubSnapshot(t, vectorFile("a", "F16", 1, []byte("aa")))
	digest(t, open(t, dir))
	flipLastByte(t, blob)
	for range 2 { // the second time, the wrong hash is a remembered one
		_, err := open(t, dir).Digest()
		wantError(t, err, SingleFile+" is corrupt", "delete "+blob)
	}
}

func TestDigestRunsBesideLoading(t *testing.T) {
	dir := testmodel.Copy(t, "llama3")
	set := open(t, dir)
	var group sync.WaitGroup
	var digests [2]string
	for i := range digests {
		group.Go(func() { digests[i], _ = set.Digest() })
	}
	during, _ := readAll(t, set, "lm_head.weight", 384, 64)
	group.Wait()
	after, _ := readAll(t, set, "lm_head.weight", 384, 64)
	if want := digest(t, open(t, dir)); digests != [2]string{want, want} || !bytes.Equal(during, after) {
		t.Errorf("digests %v, want %s; same data: %v", digests, want, bytes.Equal(during, after))
	}
}
