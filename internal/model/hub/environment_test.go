package hub

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestEachCacheVariableOverridesTheOneBefore(t *testing.T) {
	home := isolate(t)
	for _, c := range []struct{ name, value, want string }{
		{"HOME", home, ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", home + "/xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "hf/hub"},
		{"HUGGINGFACE_HUB_CACHE", "$HOME/old", "old"},
		{"HF_HUB_CACHE", home + "/new", "new"},
	} {
		t.Setenv(c.name, c.value)
		if env, err := readEnvironment(); err != nil || env.cacheDir != filepath.Join(home, c.want) {
			t.Errorf("with %s: got %s, %v", c.name, env.cacheDir, err)
		}
	}
}

func TestEachTokenSourceOverridesTheOneBefore(t *testing.T) {
	home := isolate(t)
	must(t, os.WriteFile(filepath.Join(home, "token"), []byte("saved\n"), 0o600))
	must(t, os.WriteFile(filepath.Join(home, "other"), []byte("moved"), 0o600))
	for _, c := range []struct{ name, value, want string }{
		{"HOME", home, ""},
		{"HF_HOME", home, "saved"},
		{"HF_TOKEN_PATH", "~/other", "moved"},
		{"HF_TOKEN", " given\n", "given"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", ""},
	} {
		t.Setenv(c.name, c.value)
		if env, err := readEnvironment(); err != nil || env.token != c.want {
			t.Errorf("with %s: got %q, %v", c.name, env.token, err)
		}
	}
}

func TestTimeoutsDoNotOverflow(t *testing.T) {
	isolate(t)
	const year = 365 * 24 * time.Hour
	for value, want := range map[string]time.Duration{"": 10 * time.Second, "300": 5 * time.Minute, "1500000000": year, "99999999999999999999": year} {
		t.Setenv("HF_HUB_ETAG_TIMEOUT", value)
		if env, err := readEnvironment(); err != nil || env.lookUpTimeout != want {
			t.Errorf("%q: got %s, %v", value, env.lookUpTimeout, err)
		}
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for _, c := range [][2]string{
		{"HF_HUB_ETAG_TIMEOUT", "soon"}, {"HF_HUB_ETAG_TIMEOUT", "NaN"}, {"HF_HUB_DOWNLOAD_TIMEOUT", "-1"}, {"HF_ENDPOINT", "mirror"}, {"HOME", ""},
	} {
		isolate(t)
		t.Setenv(c[0], c[1])
		_, err := readEnvironment()
		wantError(t, err, c[0])
	}
}
