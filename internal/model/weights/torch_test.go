package weights

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"baton/internal/testmodel"
)

// pickledVector is {"v": 2 int64 values from the second of storage "0"}, as torch.save writes it.
const pickledVector = "\x80\x02}q\x00X\x01\x00\x00\x00vctorch._utils\n_rebuild_tensor_v2\n" +
	"((X\x07\x00\x00\x00storagectorch\nLongStorage\nX\x01\x00\x00\x000X\x03\x00\x00\x00cpuK\x03tQ" +
	"K\x01K\x02\x85K\x01\x85\x89ccollections\nOrderedDict\n)RtRs."

func torchArchiveOf(tb testing.TB, pickle string) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for name, content := range map[string]string{"m/data.pkl": pickle, "m/data/0": "\x07\x00\x00\x00\x00\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00\x09\x00\x00\x00\x00\x00\x00\x00"} {
		member, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
		must(tb, err)
		_, err = member.Write([]byte(content))
		must(tb, err)
	}
	must(tb, archive.Close())
	return out.Bytes()
}

func writeTorchFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), TorchFile)
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestATorchFileGivesAViewOfItsStorage(t *testing.T) {
	got, err := ReadIntegers(writeTorchFile(t, torchArchiveOf(t, pickledVector)), "v", 2)
	if err != nil || !slices.Equal(got, []int64{8, 9}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestABadTorchFileIsRefusedWithItsCause(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"torch._utils\n_rebuild_tensor_v2", "builtins\nprint", `"v" is not a plain tensor`},
		{"QK\x01", "QK\x02", "reaches beyond its storage"},
		{"QK\x01", "QJ\xff\xff\xff\xff", "reaches beyond its storage"},
		{"K\x01\x85\x89", "K\x02\x85\x89", "is not contiguous; convert it to safetensors"},
		{"LongStorage", "ComplexFloatStorage", "ComplexFloatStorage"},
		{"\x000X", "\x001X", `storage "1", which is missing`},
		{"X\x01\x00\x00\x000", "X\x01\x01\x00\x00" + strings.Repeat("./", 128) + "0", "too long a key"},
		{"X\x01\x00\x00\x00v", "X\xff\xff\xff\x7fv", "malformed"},
		{"Rs.", "Rs", "malformed"},
		{"Rs.", "R.", "not hold a dictionary"},
		{"}q", "]q", "instruction 0x5d"},
	} {
		path := writeTorchFile(t, torchArchiveOf(t, strings.Replace(pickledVector, c.old, c.new, 1)))
		_, err := Open(path)
		wantError(t, err, path, c.want)
	}
	whole := torchArchiveOf(t, pickledVector)
	_, err := Open(writeTorchFile(t, whole[:len(whole)/2]))
	wantError(t, err, "not a whole zip archive")
}

func TestSafetensorsBeatATorchFile(t *testing.T) {
	dir := testmodel.ReadDrafter(t, "eagle3_pickled").Dir
	if got := OrTorchFile(dir); got != filepath.Join(dir, TorchFile) {
		t.Errorf("alone, got %s", got)
	}
	must(t, os.WriteFile(filepath.Join(dir, SingleFile), nil, 0o600))
	if got := OrTorchFile(dir); got != dir {
		t.Errorf("beside safetensors, got %s", got)
	}
}

func FuzzTorchPickle(f *testing.F) {
	f.Add(pickledVector)
	f.Fuzz(func(t *testing.T, pickle string) {
		file := torchArchiveOf(t, pickle)
		entries, _ := readTorchIndex(bytes.NewReader(file), int64(len(file)))
		for _, e := range entries {
			if count, _ := valueCount(e.shape); e.begin < 0 || e.end > int64(len(file)) || e.end-e.begin != count*bitsPerValue[e.dtype]/8 {
				t.Errorf("%+v passed in a file of %d bytes", e, len(file))
			}
		}
	})
}

// Five bytes join two remembered strings into a name, so long ones would multiply the file's size.
func TestAPickleCannotMakeLongNamesOutOfItsMemo(t *testing.T) {
	long := "X\x00\x10\x00\x00" + strings.Repeat("m", 0x1000) + "q\x00"
	_, err := unpickle([]byte(long + strings.Repeat("h\x00h\x00\x93", 1000) + "."))
	wantError(t, err, "malformed")
}
