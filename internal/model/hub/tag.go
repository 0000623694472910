package hub

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"baton/internal/gguf"
)

// A tag follows a repository's name after a colon. It is a type such as Q4_K_M, or a file's name.
var tagPattern = regexp.MustCompile(`^\w[\w./+-]{0,200}$`)

// preferredTags are tried in turn when a repository is named without one.
var preferredTags = []string{"Q4_K_M", "Q8_0", "Q5_K_M", "Q6_K", "Q4_0", "BF16", "F16", "FP16", "F32"}

var errNoGGUF = errors.New("it has no GGUF file: leave out the colon and what follows it, or pick a repository whose name ends in -GGUF")

// ggufSuffix ends the names of most repositories that have only GGUF files.
var ggufSuffix = regexp.MustCompile(`(?i)[-_.]gguf$`)

var fileEnding = regexp.MustCompile(`(-\d{5}-of-\d{5})?\.gguf$`)

func isPlainPath(name string) bool {
	return filepath.IsLocal(name) && filepath.Clean(name) == name && !strings.ContainsFunc(name, unicode.IsControl)
}

// pickGGUF returns the first part of the model that a tag names.
func pickGGUF(names []string, tag string) (string, error) {
	models := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !strings.HasSuffix(name, gguf.Extension) || !isPlainPath(name) || gguf.Parts(name)[0] != name ||
			strings.Contains(name, "mmproj") || strings.HasSuffix(name, "imatrix.gguf") // companions of a model
	})
	// The shortest match has no variant's name in it, as in model-UD-Q4_K_M.gguf.
	slices.SortFunc(models, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	tags := preferredTags
	if tag != "" {
		tags = []string{tag}
	}
	for _, wanted := range tags {
		if i := slices.IndexFunc(models, func(name string) bool { return hasTag(name, wanted) }); i >= 0 {
			return models[i], nil
		}
	}
	switch {
	case len(models) == 0:
		return "", errNoGGUF
	case len(models) == 1 && tag == "":
		return models[0], nil
	}
	return "", fmt.Errorf("it has no GGUF file of type %s: after the colon, write the type or the name of one of %s", strings.Join(tags, " or "), strings.Join(models, ", "))
}

func hasTag(name, tag string) bool {
	if strings.HasSuffix(tag, gguf.Extension) {
		return name == gguf.Parts(tag)[0]
	}
	rest, found := strings.CutSuffix(strings.ToLower(fileEnding.ReplaceAllString(name, "")), strings.ToLower(tag))
	return found && (rest == "" || strings.ContainsAny(rest[len(rest)-1:], "-._/"))
}

// usualNames is what the best-known publishers would call the file.
func usualNames(model, tag string) (names []string) {
	if strings.HasSuffix(tag, gguf.Extension) {
		return gguf.Parts(tag)[:1]
	}
	base, tag := ggufSuffix.ReplaceAllString(path.Base(model), ""), strings.ToUpper(cmp.Or(tag, preferredTags[0]))
	lower, lowerTag := strings.ToLower(base), strings.ToLower(tag)
	for _, stem := range []string{base + "-" + tag, base + "." + tag, lower + "-" + lowerTag, lower + "." + tag, base + "-" + lowerTag} {
		if !slices.Contains(names, stem+gguf.Extension) {
			names = append(names, stem+gguf.Extension)
		}
	}
	return names
}
