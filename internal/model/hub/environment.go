package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// environment is what huggingface_hub's variables say, with its defaults.
type environment struct {
	endpoint      *url.URL
	cacheDir      string
	token         string
	offline       bool
	lookUpTimeout time.Duration // for a whole request about a file
	stallTimeout  time.Duration // for the next bytes of a download
	retryDelay    time.Duration // before the first retry; it doubles
}

func readEnvironment() (environment, error) {
	env := environment{
		offline:    isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))),
		retryDelay: 250 * time.Millisecond,
	}
	home := cmp.Or(pathVariable("HF_HOME"), under(pathVariable("XDG_CACHE_HOME"), "huggingface"), under(os.Getenv("HOME"), ".cache/huggingface"))
	env.cacheDir = cmp.Or(pathVariable("HF_HUB_CACHE"), pathVariable("HUGGINGFACE_HUB_CACHE"), under(home, "hub"))
	if env.cacheDir == "" {
		return env, errors.New("there is no folder for downloaded models, since HOME is not set: set HF_HOME")
	}
	var errs [5]error
	env.cacheDir, errs[0] = filepath.Abs(env.cacheDir)
	env.endpoint, errs[1] = readEndpoint()
	env.token, errs[2] = readToken(home)
	env.lookUpTimeout, errs[3] = readTimeout("HF_HUB_ETAG_TIMEOUT")
	env.stallTimeout, errs[4] = readTimeout("HF_HUB_DOWNLOAD_TIMEOUT")
	return env, errors.Join(errs[:]...)
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

// under joins paths, keeping an unset folder unset.
func under(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

// pathVariable expands ~ and $NAME, which unit files and manifests leave as typed.
func pathVariable(name string) string {
	path := os.Getenv(name)
	if home := os.Getenv("HOME"); home != "" && (path == "~" || strings.HasPrefix(path, "~/")) {
		path = home + path[1:]
	}
	return os.Expand(path, func(inner string) string { return cmp.Or(os.Getenv(inner), "$"+inner) })
}

func readEndpoint() (*url.URL, error) {
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		// The value is left out, as it may hold a password.
		return nil, errors.New("HF_ENDPOINT is not an http or https URL: write it like https://huggingface.co")
	}
	return endpoint, nil
}

func readToken(home string) (string, error) {
	if isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		return "", nil
	}
	if token := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))); token != "" {
		return token, nil
	}
	data, err := os.ReadFile(cmp.Or(pathVariable("HF_TOKEN_PATH"), under(home, "token")))
	// In a shared HF_HOME the token may be another user's.
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return "", fmt.Errorf("read the Hugging Face token: %w; check HF_HOME and HF_TOKEN_PATH", err)
	}
	return strings.TrimSpace(string(data)), nil
}

func readTimeout(name string) (time.Duration, error) {
	const longest = 365 * 24 * time.Hour // people write huge numbers to mean never
	value := cmp.Or(os.Getenv(name), "10")
	seconds, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
	if err != nil || !(seconds > 0) {
		return 0, fmt.Errorf("%s is %q: set it to a positive number of seconds", name, value)
	}
	return time.Duration(min(seconds, longest.Seconds()) * float64(time.Second)), nil
}
