package console

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// standInServer answers each chat request by its last message, and records the bodies.
func standInServer(t *testing.T) (url string, bodies <-chan string) {
	const hello = `data: {"choices":[{"delta":{"role":"assistant"}}]}` + "\n\n: a comment\n\n" +
		`data: {"choices":[{"delta":{"content":"Hel"}}]}` + "\n\n"
	received := make(chan string, 16)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"data":[{"id":"tiny"}]}`)
	})
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- string(body)
		switch gjson.GetBytes(body, "messages|@reverse|0.content").Str {
		case "refuse":
			http.Error(w, `{"error":{"message":"prompt is too long"}}`, http.StatusBadRequest)
		case "think":
			_, _ = io.WriteString(w, `data: {"choices":[{"delta":{"reasoning_content":"Hm"}}]}`+"\n\n"+hello+"data: [DONE]\n\n")
		case "cut":
			_, _ = io.WriteString(w, hello)
		case "fail":
			_, _ = io.WriteString(w, hello+`data: {"error":{"message":"worker died"}}`+"\n\ndata: [DONE]\n\n")
		default:
			_, _ = io.WriteString(w, hello+`data: {"choices":[{"delta":{"content":"lo"},"finish_reason":"stop"}]}`+"\n\n"+
				`data: {"choices":[],"usage":{"completion_tokens":2}}`+"\n\ndata: [DONE]\n\n")
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL, received
}

func start(t *testing.T, opts Options) (c *conversation, answers, notes *strings.Builder) {
	t.Helper()
	answers, notes = new(strings.Builder), new(strings.Builder)
	c, err := newConversation(t.Context(), opts, answers, notes)
	if err != nil {
		t.Fatal(err)
	}
	return c, answers, notes
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func TestOneAnswer(t *testing.T) {
	url, bodies := standInServer(t)
	c, answers, notes := start(t, Options{URL: strings.TrimPrefix(url, "http://") + "/v1/", MaxTokens: new(5), Temperature: new(0.0)})
	if err := c.ask(t.Context(), "Hi"); err != nil {
		t.Fatal(err)
	}
	const want = `{"model":"tiny","messages":[{"role":"user","content":"Hi"}],"max_tokens":5,"temperature":0,"stream":true,"stream_options":{"include_usage":true}}`
	if got := <-bodies; got != want {
		t.Errorf("sent %s\nwant %s", got, want)
	}
	if answers.String() != "Hello\n" || !strings.HasPrefix(notes.String(), "[first token in ") {
		t.Errorf("wrote %q and %q", answers, notes)
	}
}

func TestReasoningIsShownApartFromTheAnswer(t *testing.T) {
	url, _ := standInServer(t)
	c, answers, notes := start(t, Options{URL: url})
	if err := c.ask(t.Context(), "think"); err != nil || answers.String() != "Hel\n" || !strings.HasPrefix(notes.String(), "Hm\n[first token") {
		t.Errorf("wrote %q and %q, with the error %v", answers, notes, err)
	}
}

func TestHistoryKeepsOnlyTurnsThatSucceeded(t *testing.T) {
	url, bodies := standInServer(t)
	c, _, notes := start(t, Options{URL: url, System: "S"})
	typed := []string{"a", "", "refuse", "cut", "b", "/clear", "c", "/exit", "never sent"}
	err := c.converse(t.Context(), func(context.Context) (line string, _ error) {
		line, typed = typed[0], typed[1:]
		return line, nil
	})
	if err != nil || len(bodies) != 5 || strings.Count(notes.String(), "error: ") != 2 {
		t.Fatalf("ended with %v after %d requests, and said:\n%s", err, len(bodies), notes)
	}
	for _, want := range []string{"S a", "S a Hello refuse", "S a Hello cut", "S a Hello b", "S c"} {
		if got := fmt.Sprint(gjson.Get(<-bodies, "messages.#.content").Array()); got != "["+want+"]" {
			t.Errorf("sent %s, want [%s]", got, want)
		}
	}
}

func TestAFailedAnswerNeverLooksComplete(t *testing.T) {
	url, _ := standInServer(t)
	for prompt, want := range map[string]string{
		"refuse": "answered 400 Bad Request: prompt is too long",
		"cut":    "the stream broke before the answer was complete",
		"fail":   "the stream broke before the answer was complete: worker died",
		"\xff":   "give UTF-8 text",
	} {
		c, _, notes := start(t, Options{URL: url})
		wantError(t, c.ask(t.Context(), prompt), want)
		if notes.Len() > 0 {
			t.Errorf("%q is summed up as %q", prompt, notes)
		}
	}
}

func TestConnectSaysWhatIsWrong(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	_, err := connect(t.Context(), Options{URL: other.URL})
	wantError(t, err, "lists no model")
	other.Close()
	_, err = connect(t.Context(), Options{URL: other.URL})
	wantError(t, err, "cannot reach a server at "+other.URL)
	_, err = connect(t.Context(), Options{URL: "ftp://localhost"})
	wantError(t, err, "is not an HTTP address")
}

func TestSummary(t *testing.T) {
	for want, r := range map[string]reply{
		"[first token in 40 ms]": {tokens: 1, firstToken: 40 * time.Millisecond, lastToken: 40 * time.Millisecond},
		"[first token in 1000 ms, 11 tokens, 5.0 tokens/s, cut off at the token limit]": {
			tokens: 11, firstToken: time.Second, lastToken: 3 * time.Second, finishReason: "length",
		},
	} {
		if got := r.summary(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestPipedInput(t *testing.T) {
	if got, err := readPiped(t.Context(), strings.NewReader("\uFEFFtwo\nlines\r\n")); got != "two\nlines" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	_, err := readPiped(t.Context(), strings.NewReader(" \n"))
	wantError(t, err, "nothing to ask")
}

func TestPastedLinesMakeOneMessage(t *testing.T) {
	e := newEditor(0, strings.NewReader("é \x1b[200~one\rtwo\x1b[201~!\r\x1b[A\r"), io.Discard)
	for _, want := range []string{"é one\ntwo!", "two!"} {
		if got, err := e.readThroughPaste(); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
