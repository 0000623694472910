package hub

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"slices"

	"baton/internal/gguf"
)

// fetchGGUF returns the path of the first part of the file that a tag names.
func (f fetcher) fetchGGUF(ctx context.Context, tag string) (string, error) {
	cached := f.repo.snapshotOf(f.Revision)
	name, usable := cached.findGGUF(tag)
	switch {
	case f.client.offline && !usable:
		return "", f.notCached()
	case f.client.offline, usable && cached.commit == f.Revision:
		return cached.path(name), nil
	}
	path, err := f.updateGGUF(ctx, tag, name, usable)
	if err == nil || !usable || ctx.Err() != nil {
		return path, err
	}
	slog.Info("using the cached model, which could not be updated", "model", f.model, "file", name, "cause", err)
	return cached.path(name), nil
}

// updateGGUF keeps to the file that is cached, if there is one.
func (f fetcher) updateGGUF(ctx context.Context, tag, name string, cached bool) (path string, err error) {
	var file remoteFile
	if cached {
		file, err = f.client.lookUp(ctx, f.Revision, name, true)
	} else {
		file, err = f.findRemoteGGUF(ctx, tag)
	}
	if err != nil {
		return "", err
	}
	current := snapshot{f.repo, file.commit}
	if current == f.repo.snapshotOf(f.Revision) && current.hasParts(file.name) {
		return current.path(file.name), nil
	}
	if err := f.checkGGUF(ctx, current, file.name); err != nil {
		return "", err
	}
	unlock, err := f.lock(ctx, "baton")
	if err != nil {
		return "", err
	}
	defer unlock()
	defer f.repo.removeEmptyFolders()
	for _, part := range gguf.Parts(file.name) {
		if err := f.get(ctx, current, part, false); err != nil {
			return "", err
		}
	}
	if f.Revision != current.commit {
		err = f.repo.writeRef(f.Revision, current.commit)
	}
	return current.path(file.name), err
}

// findRemoteGGUF picks from the repository's listing or, where a mirror serves none, tries the usual names.
func (f fetcher) findRemoteGGUF(ctx context.Context, tag string) (remoteFile, error) {
	var names []string
	var listing error
	if !gguf.Is(tag) {
		names, listing = f.client.list(ctx, f.Revision)
	}
	if listing == nil && !gguf.Is(tag) {
		name, err := pickGGUF(names, tag)
		if err != nil {
			return remoteFile{}, err
		}
		return f.client.lookUp(ctx, f.Revision, name, false)
	}
	var first error
	for _, name := range usualNames(f.model, tag) {
		file, err := f.client.lookUp(ctx, f.Revision, name, false)
		r, refused := errors.AsType[*refusal](err)
		if !refused || isTransient(err) || r.code != "" && r.code != "EntryNotFound" && r.code != "RepoNotFound" {
			return file, err
		}
		first = cmp.Or(first, err)
	}
	if gguf.Is(tag) {
		return remoteFile{}, first
	}
	return remoteFile{}, fmt.Errorf("%s lists no files for it, and serves none under the usual names (%w); check the spelling, or name the file, as in %s:FILE.gguf",
		f.client.endpoint.Host, first, f.model)
}

// maxListingBytes is a hundred times the listing of a repository with every type of file.
const maxListingBytes = 8 << 20

// list names the files of a revision.
func (c *client) list(ctx context.Context, revision string) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, min(c.lookUpTimeout, connectTimeout))
	defer cancel()
	request, err := c.newRequest(ctx, http.MethodGet, fmt.Sprintf("/api/models/%s/revision/%s", c.model, url.PathEscape(revision)))
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }() // only read
	var listing struct {
		Files []struct {
			Name string `json:"rfilename"`
		} `json:"siblings"`
	}
	err = json.UnmarshalRead(io.LimitReader(response.Body, maxListingBytes), &listing)
	if err != nil || response.StatusCode != http.StatusOK || len(listing.Files) == 0 {
		return nil, errors.New("the hub serves no listing")
	}
	for _, file := range listing.Files {
		names = append(names, file.Name)
	}
	return names, nil
}

// findGGUF picks among the files that are wholly in the snapshot.
func (s snapshot) findGGUF(tag string) (name string, found bool) {
	var names []string
	// A folder that cannot be read has nothing to offer.
	_ = fs.WalkDir(os.DirFS(s.dir()), ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && s.hasParts(name) {
			names = append(names, name)
		}
		return nil
	})
	name, err := pickGGUF(names, tag)
	return name, err == nil
}

func (s snapshot) hasParts(name string) bool {
	return !slices.ContainsFunc(gguf.Parts(name), func(part string) bool { return !s.has(part) })
}
