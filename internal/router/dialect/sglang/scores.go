package sglang

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// The lists with an entry for each token of a prompt: in Generate's meta_info, and in a completion's logprobs.
var (
	generateLists   = []string{"input_token_logprobs", "input_top_logprobs", "input_token_ids_logprobs"}
	completionLists = []string{"tokens", "token_logprobs", "top_logprobs", "text_offset"}
)

// scores are the log-probabilities of each prompt of a batch: by a list's name, its entries without the brackets.
type scores map[int]map[string]string

func wantsScores(p *dialect.Prompt) bool {
	if p.Endpoint == dialect.Generate {
		return strings.Contains(string(p.Body.Raw("return_logprob")), "true") // it may be a list
	}
	return p.Endpoint == api.Completions && p.Body.Get("echo").Bool() && dialect.IsSet(p.Body.Raw("logprobs"))
}

// take keeps the first scores that the context worker gives for each prompt.
func (s scores) take(place int, reply []byte) {
	if s == nil {
		return
	}
	root := gjson.ParseBytes(reply)
	s.keep(indexOf(root, place), root.Get("meta_info"), generateLists, 0)
	for i, choice := range root.Get("choices").Array() {
		s.keep(indexOf(choice, i), choice.Get("logprobs"), completionLists, 1) // both workers tell of the first token
	}
}

func (s scores) keep(prompt int, holder gjson.Result, lists []string, generated int) {
	if s[prompt] != nil {
		return
	}
	for _, name := range lists {
		list := holder.Get(name)
		if !list.IsArray() {
			continue
		}
		var entries []string
		for _, entry := range list.ForEach {
			entries = append(entries, entry.Raw)
		}
		if len(entries) > generated {
			if s[prompt] == nil {
				s[prompt] = map[string]string{}
			}
			s[prompt][name] = strings.Join(entries[:len(entries)-generated], ",")
		}
	}
}

// addTo puts the scores in front of the generation worker's. Each of Generate's chunks
// has all that is known so far, while a completion has the prompt's only once.
func (s scores) addTo(place int, reply []byte) dialect.Editor {
	edited, root := dialect.Editor{JSON: reply}, gjson.ParseBytes(reply)
	if root.Get("meta_info").IsObject() {
		prepend(&edited, root, "meta_info.", generateLists, s[indexOf(root, place)])
	}
	for i, choice := range root.Get("choices").Array() {
		if choice.Get("logprobs").IsObject() {
			prepend(&edited, root, "choices."+strconv.Itoa(i)+".logprobs.", completionLists, s[indexOf(choice, i)])
			delete(s, indexOf(choice, i))
		}
	}
	return edited
}

func prepend(to *dialect.Editor, root gjson.Result, prefix string, lists []string, front map[string]string) {
	for _, name := range lists {
		if front[name] == "" {
			continue
		}
		if own := root.Get(prefix + name); own.IsArray() && own.Get("0").Exists() {
			to.Set(prefix+name, "["+front[name]+","+own.Raw[1:])
		} else {
			to.Set(prefix+name, "["+front[name]+"]")
		}
	}
}

func indexOf(reply gjson.Result, place int) int {
	if index := reply.Get("index"); index.Type == gjson.Number {
		return int(index.Int())
	}
	return place
}
