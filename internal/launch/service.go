package launch

import (
	"cmp"
	"crypto/tls"
	"encoding/json/jsontext"
	"fmt"
	"os"
	"regexp"
	"strings"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/text/chat"
	"baton/internal/text/tokenizer"
)

// A Service is a router that is ready.
type Service struct {
	URL string
	// CanChat is false for a model with no chat template.
	CanChat bool

	// APIKey and TLS are what a client needs; they are zero if it needs neither.
	APIKey string
	TLS    *tls.Config

	caFile       string
	model        string
	hasTokenizer bool
}

// describe takes options whose model and tokenizer are folders or GGUF files.
func describe(url string, cfg config.Disagg, guard *access.Guard) Service {
	w := plan(cfg)[0].options
	s := Service{URL: url, model: w.ServedName()}
	if len(cfg.APIKeys) > 0 {
		s.APIKey = string(cfg.APIKeys[0])
	}
	if cfg.TLS.CertFile != "" {
		s.TLS, s.caFile = guard.ClientTLS(addressOf(url)), cfg.TLS.CAFile
	}
	dir := cmp.Or(w.Tokenizer, w.Model)
	if tokenizer.Exists(dir) && !w.SkipTokenizerInit {
		_, err := chat.Load(dir, w.ChatTemplate)
		s.hasTokenizer, s.CanChat = true, err == nil
	}
	return s
}

// Instructions returns commands that try the service, ready to paste into a shell.
func (s Service) Instructions() string {
	var note, curlFlags, chatVariables string
	if s.APIKey != "" {
		note, curlFlags = "Export one of the API keys as BATON_API_KEY. ", ` -H "Authorization: Bearer $BATON_API_KEY"`
	}
	if s.caFile != "" {
		curlFlags, chatVariables = curlFlags+" --cacert "+shellQuote(s.caFile), "SSL_CERT_FILE="+shellQuote(s.caFile)+" "
	}
	endpoint, input := api.Completions, `"prompt": [1, 2, 3], "detokenize": false`
	other := "The model has no tokenizer, so it takes and gives token ids."
	switch {
	case s.CanChat:
		endpoint, input = api.Chat, `"messages": [{"role": "user", "content": "What is the capital of France?"}]`
		other = fmt.Sprintf("  %s%s chat --url %s", chatVariables, shellQuote(programName()), shellQuote(s.URL))
	case s.hasTokenizer:
		input = `"prompt": "The capital of France is"`
		other = "The model has no chat template, so it only completes text. To chat, give one with --chat_template."
	}
	model, _ := jsontext.AppendQuote(nil, s.model) // bad UTF-8 is replaced
	body := fmt.Sprintf(`{"model": %s, %s, "max_tokens": 32, "temperature": 0}`, model, input)
	return fmt.Sprintf("\nServing %s at %s until Ctrl-C. %sTry:\n\n  curl %s%s -H 'Content-Type: application/json' -d %s\n\n%s\n\n",
		s.model, s.URL, note, shellQuote(s.URL+string(endpoint)), curlFlags, shellQuote(body), other)
}

// programName returns a name for this program that works from any folder.
func programName() string {
	if name := os.Args[0]; !strings.Contains(name, "/") {
		return name
	}
	path, err := os.Executable()
	if err != nil {
		return os.Args[0]
	}
	return path
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
