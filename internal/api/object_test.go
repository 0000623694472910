package api

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestObjectEditsKeepOrderAndBytes(t *testing.T) {
	long := `"` + strings.Repeat("x", sharedBytes) + `"`
	body := []byte(` { "a" : 1.50 , "\u0062":` + long + `, "c":{"d" : [18446744073709551615]} }`)
	o, err := ParseObject(body)
	if err != nil {
		t.Fatal(err)
	}
	edited := o.With(Member{"e", []byte("null")}, Member{"a", nil}, Member{"absent", nil}, Member{"e", []byte("7")})
	for got, want := range map[string]string{
		string(o.Bytes()):               string(body),
		string(edited.Bytes()):          `{"b":` + long + `,"c":{"d" : [18446744073709551615]},"e":7}`,
		string(o.Only("c", "a", "zzz")): `{"a":1.50,"c":{"d" : [18446744073709551615]}}`,
		edited.Get("e").Raw:             "7",
	} {
		if got != want {
			t.Errorf("got %.80s, want %.80s", got, want)
		}
	}
	if pieces := edited.Pieces(); len(pieces) != 3 || &pieces[1][0] != &body[bytes.Index(body, []byte(long))] {
		t.Error("the long value was copied")
	}
}

// FuzzObject compares with the standard library's decoder.
func FuzzObject(f *testing.F) {
	for _, seed := range []string{
		`{}`, `{"a":1,"\u0061":2}`, `{"a":{"b":1,"b":2}}`, ` {"a" : [1, -0.5e+3, {"b":null}], "c":"\ud83d\ude00é\n"} `, `{"a":1}x`, `[]`, `{"a":`,
		`{"a":"\ud83d"}`, "{\"a\":\"\xff\"}", "{\"a\":\"\t\"}", `{"a":"\x"}`, `{"a":1,}`, `{"a": [1,2],"b":[3,]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var want map[string]jsontext.Value
		valid := json.Unmarshal(body, &want) == nil && want != nil
		o, err := ParseObject(body)
		if valid != (err == nil) && (err == nil || !strings.Contains(err.Error(), "than the limit of")) {
			t.Fatalf("valid is %t, but got %v", valid, err)
		}
		if err != nil {
			return
		}
		rewritten, err := ParseObject(o.With(Member{"\x00", []byte("0")}, Member{"\x00", want["\x00"]}).Bytes())
		if err != nil || len(rewritten.members) != len(want) {
			t.Fatalf("written again, it has %d members of %d: %v", len(rewritten.members), len(want), err)
		}
		for name, raw := range rewritten.Members() {
			if !bytes.Equal(raw, want[name]) {
				t.Errorf("%q is %s, want %s", name, raw, want[name])
			}
		}
	})
}

func TestReadAnnouncedDoesNotRelyOnTheLength(t *testing.T) {
	text := strings.Repeat("x", 3000)
	for _, length := range []int64{-1, 0, 10, 3000, 1 << 40} {
		for limit, want := range map[int64]int{100: 100, 5000: 3000} {
			if got, err := ReadAnnounced(iotest.HalfReader(strings.NewReader(text)), length, limit); len(got) != want || err != nil {
				t.Errorf("length %d, limit %d: got %d bytes, %v", length, limit, len(got), err)
			}
		}
	}
	if _, err := ReadAnnounced(iotest.ErrReader(io.ErrUnexpectedEOF), 5, 10); err == nil {
		t.Error("a cut body looks whole")
	}
}
