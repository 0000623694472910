package dialect_test

import (
	"strings"
	"testing"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/dialect/sglang"
)

func beginSGLang(t *testing.T, endpoint api.Endpoint, body string) dialect.Attempt {
	t.Helper()
	return sglang.Dialect{}.Begin(mustPrepare(t, sglang.Dialect{}, endpoint, body).Part(0), id)
}

func TestEachOfSGLangsPromptsHasARoomOnItsRank(t *testing.T) {
	for _, batch := range []string{`"text":["a","b"]`, `"input_ids":[[1,2],[3]]`, `"input_embeds":[[[0.5]],[[1.5]]]`} {
		a, from, to := beginSGLang(t, dialect.Generate, `{`+batch+`,"rid":"mine"}`), peer, peer
		from.Rank, from.Ranks, to.Rank, to.Ranks = 2, 3, 1, 2
		first := a.ContextCall(from, true).Body
		rooms := first.Get("bootstrap_room")
		meeting := `{` + batch + `,"bootstrap_host":["[::1]","[::1]"],"bootstrap_port":[8998,8998],"bootstrap_room":` + rooms.Raw
		expectJSON(t, first.Bytes(), nil, meeting+`,"routed_dp_rank":2}`)
		second, err := a.GenerationCall(to)
		expectJSON(t, second.Body.Bytes(), err, meeting+`,"disagg_prefill_dp_rank":2,"routed_dp_rank":1}`)
		if one, other := rooms.Get("0").Int(), rooms.Get("1").Int(); one == other || one%3 != 2 || other%3 != 2 {
			t.Errorf("the rooms are %s", rooms.Raw)
		}
	}
	expectInvalid(t, sglang.Dialect{}, dialect.Generate, `{"text":"a","sampling_params":{"n":2}}`, "sampling_params.n")
	expectInvalid(t, sglang.Dialect{}, dialect.Generate, `{"text":["a"`+strings.Repeat(`,"a"`, api.MaxSequences)+`]}`, "text")
}

func TestSGLangsScoresOfThePromptAreMerged(t *testing.T) {
	scored := func(index, input string) string {
		return `{` + index + `"meta_info":{"input_token_logprobs":[` + input + `],"output_token_logprobs":[[-0.3,9,null]]}}`
	}
	completion := func(tokens, scores string) string {
		return `{"choices":[{"index":0,"logprobs":{"tokens":[` + tokens + `],"token_logprobs":[` + scores + `]}}]}`
	}
	stream := func(chunks ...string) string {
		return "data: " + strings.Join(append(chunks, api.Done), "\n\ndata: ") + "\n\n"
	}
	const one, other, second = `[null,1,null],[-2.1,2,null]`, `[null,3,null]`, `"index":1,`
	for name, c := range map[string]struct {
		endpoint      api.Endpoint
		body, context string
		replies       [][2]string // as they come, and as they go
	}{
		"whole":   {dialect.Generate, `{"return_logprob":true}`, scored("", one), [][2]string{{scored("", other), scored("", one+","+other)}}},
		"unasked": {dialect.Generate, `{"return_logprob":false}`, scored("", one), [][2]string{{scored("", ""), ""}}},
		"batch": {dialect.Generate, `{"text":["a","b"],"return_logprob":[true,true]}`, `[` + scored("", one) + `,` + scored("", other) + `]`,
			[][2]string{{`[` + scored("", "") + `,` + scored("", "") + `]`, `[` + scored("", one) + `,` + scored("", other) + `]`}}},
		"streamed batch": {dialect.Generate, `{"text":["a","b"],"return_logprob":true,"stream":true}`, stream(scored(second, other), scored(`"index":0,`, one)),
			[][2]string{{scored(second, ""), scored(second, other)}, {scored(second, ""), scored(second, other)}, {scored("", ""), scored("", one)}}},
		"echo": {api.Completions, `{"echo":true,"logprobs":1,"stream":true}`, stream(completion(`"a","b","c"`, `null,-1,-2`)),
			[][2]string{{completion(`"c"`, `-2`), completion(`"a","b","c"`, `null,-1,-2`)}, {completion(`"d"`, `-3`), ""}}},
	} {
		t.Run(name, func(t *testing.T) {
			a := beginSGLang(t, c.endpoint, c.body)
			a.ContextCall(peer, true)
			if _, err := a.TakeAnswer([]byte(c.context)); err != nil {
				t.Fatal(err)
			}
			for _, reply := range c.replies {
				got, err := a.Amend([]byte(reply[0]))
				expectJSON(t, got, err, reply[1])
			}
		})
	}
}
