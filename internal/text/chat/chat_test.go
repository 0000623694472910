package chat_test

import (
	"encoding/json/jsontext"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"baton/internal/text/chat"
	"baton/internal/text/tokenizer"
)

const tinyModel = "../testdata/fallback"

var hello = jsontext.Value(`[{"role": "user", "content": "Hi"}]`)

func load(tb testing.TB, dir, override string) *chat.Template {
	tb.Helper()
	template, err := chat.Load(dir, override)
	if err != nil {
		tb.Fatal(err)
	}
	return template
}

func folderWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func expect(t *testing.T, template *chat.Template, in chat.Input, want string) {
	t.Helper()
	if got, err := template.Render(in); got != want || err != nil {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
}

func TestLoadTakesTheFirstSource(t *testing.T) {
	const config = `{"chat_template": "config {{ bos_token }}", "bos_token": {"content": "<s>"}}`
	configured := folderWith(t, map[string]string{"tokenizer_config.json": config})
	both := folderWith(t, map[string]string{"tokenizer_config.json": config, "chat_template.jinja": "file\r\n{{ 1 }}\r\n", "mine": "mine"})
	in := chat.Input{Messages: hello}
	expect(t, load(t, configured, ""), in, "config <s>")
	expect(t, load(t, both, ""), in, "file\n1")
	expect(t, load(t, both, filepath.Join(both, "mine")), in, "mine")
	expect(t, load(t, both, "inline {{ bos_token }}"), in, "inline <s>")
}

func TestNamedTemplates(t *testing.T) {
	template := load(t, folderWith(t, map[string]string{"tokenizer_config.json": `{"chat_template": [
		{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}, {"name": "rag", "template": "{%"}]}`}), "")
	expect(t, template, chat.Input{Messages: hello, Tools: jsontext.Value(`null`)}, "plain")
	expect(t, template, chat.Input{Messages: hello, Tools: jsontext.Value(`[{}]`)}, "tools")
}

func TestLoadErrors(t *testing.T) {
	for _, config := range []string{`{}`, `{"chat_template": null}`, `{"chat_template": []}`} {
		if _, err := chat.Load(folderWith(t, map[string]string{"tokenizer_config.json": config}), ""); !errors.Is(err, chat.ErrNoTemplate) {
			t.Errorf("%s: got %v, want ErrNoTemplate", config, err)
		}
	}
	for override, want := range map[string]string{
		"missing.jinja":            "missing.jinja",
		"{% if messages %}":        "load chat template from --chat_template",
		"{{ messages | nosuch }}":  "nosuch",
		"{{ strftime_now('%Q') }}": "%Q",
		os.DevNull:                 "it is empty",
	} {
		if _, err := chat.Load(tinyModel, override); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", override, err, want)
		}
	}
}

func TestBadInputNamesItsField(t *testing.T) {
	template := load(t, tinyModel, "")
	after := func(message string) chat.Input {
		return chat.Input{Messages: jsontext.Value(`[{"role": "system", "content": ""}, ` + message + `]`)}
	}
	call := func(call string) chat.Input { return after(`{"role": "assistant", "tool_calls": [` + call + `]}`) }
	for want, in := range map[string]chat.Input{
		"messages is missing or empty":                                       {Messages: jsontext.Value(`[]`)},
		"send at least one message":                                          {},
		`messages is "Hi": it must be an array`:                              {Messages: jsontext.Value(`"Hi"`)},
		"text follows the value":                                             {Messages: jsontext.Value(`[] []`)},
		"messages[1] is a number":                                            after(`3`),
		"messages[1].role is missing":                                        after(`{"content": "a"}`),
		"messages[1].content is missing":                                     after(`{"role": "user"}`),
		"messages[1].content is an object":                                   after(`{"role": "user", "content": {}}`),
		"messages[1].name is a boolean":                                      after(`{"role": "user", "content": "", "name": true}`),
		`messages[1].content[0].type is "image_url"`:                         after(`{"role": "user", "content": [{"type": "image_url"}]}`),
		"messages[1].content[0].text is null":                                after(`{"role": "user", "content": [{"type": "text", "text": null}]}`),
		"duplicate":                                                          after(`{"role": "user", "role": "system"}`),
		"nested more than 128":                                               after(strings.Repeat("[", 200) + strings.Repeat("]", 200)),
		"1e999 is out of range":                                              after(`1e999`),
		"messages[1].tool_calls[0].function is missing":                      call(`{}`),
		"messages[1].tool_calls[0].function.name is missing":                 call(`{"function": {}}`),
		"tool_calls[0].function.arguments is not usable JSON":                call(`{"function": {"name": "f", "arguments": "{"}}`),
		"tool_calls[0].function.arguments is an array":                       call(`{"function": {"name": "f", "arguments": "[]"}}`),
		"tools[0] is an array":                                               {Messages: hello, Tools: jsontext.Value(`[[]]`)},
		"documents is an object":                                             {Messages: hello, Documents: jsontext.Value(`{}`)},
		"chat_template_kwargs is an array":                                   {Messages: hello, Kwargs: jsontext.Value(`[]`)},
		"chat_template_kwargs.messages is not allowed":                       {Messages: hello, Kwargs: jsontext.Value(`{"messages": []}`)},
		"the chat template refuses this conversation: Turns must alternate.": after(`{"role": "user", "content": ""}, {"role": "user", "content": ""}`),
	} {
		if _, err := template.Render(in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestLibraryPanicBecomesAnError(t *testing.T) {
	template := load(t, tinyModel, "{{ messages | tojson(indent=width) }}")
	_, err := template.Render(chat.Input{Messages: hello, Kwargs: jsontext.Value(`{"width": 9223372036854775807}`)})
	if err == nil || !strings.Contains(err.Error(), "cannot render") {
		t.Errorf("got %v", err)
	}
}

func TestMessagesTakeTheShapeThatTemplatesExpect(t *testing.T) {
	expect(t, load(t, tinyModel, "{{ messages | tojson }}"), chat.Input{Messages: jsontext.Value(`[
		{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
		{"role": "assistant", "content": "c", "refusal": null, "tool_calls": []},
		{"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": ""}}]}]`)},
		`[{"role": "user", "content": "a\nb"}, {"role": "assistant", "content": "c"}, `+
			`{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}], "content": ""}]`)
}

func TestToolCallsTakeTheStyleOfTheTemplate(t *testing.T) {
	in := chat.Input{Messages: jsontext.Value(`[{"role": "assistant", "content": null,
		"tool_calls": [{"function": {"name": "f", "arguments": "{\"z\":1.0,\"a\":1}"}}]}]`)}
	for _, c := range []struct{ filter, write, want string }{
		{"true", "c.function.arguments | tojson", `{"z": 1.0, "a": 1}`},
		{"true", "'>' + c.function.arguments", `>{"z":1.0,"a":1}`},
		{"m.content is none", "c.function.arguments | tojson", `{"z": 1.0, "a": 1}`},
		{"m.content is none", "'>' + c.function.arguments", `>{"z":1.0,"a":1}`},
	} {
		text := "{% for m in messages if " + c.filter + " %}{% for c in m.tool_calls %}{{ " + c.write + " }}{% endfor %}{% endfor %}"
		expect(t, load(t, tinyModel, text), in, c.want)
	}
}

func TestTimeIsTheRequestsInUTC(t *testing.T) {
	now := time.Date(2031, 1, 1, 1, 2, 3, 0, time.FixedZone("east", 5*3600))
	expect(t, load(t, tinyModel, "{{ strftime_now('Jan 2: %F %T, %-I %p') }}"), chat.Input{Messages: hello, Now: now}, "Jan 2: 2030-12-31 20:02:03, 8 PM")
}

// The template writes the begin-of-sequence token, and the tokenizer would add one too: a chat prompt has one.
func TestG5_OneBeginOfSequenceToken(t *testing.T) {
	tok, err := tokenizer.Load(tinyModel)
	if err != nil {
		t.Fatal(err)
	}
	prompt, err := load(t, tinyModel, "").Render(chat.Input{Messages: hello})
	if err != nil {
		t.Fatal(err)
	}
	bos, ids := tok.Encode("", true)[0], tok.Encode(prompt, false)
	if ids[0] != bos || slices.Contains(ids[1:], bos) {
		t.Errorf("ids %v, want %d first and only there", ids, bos)
	}
}

// A tool's properties keep the client's order, in each of 20 requests at once.
func TestG6_KeyOrder(t *testing.T) {
	const tools = `[{"zone": 1, "amount": 1.0, "memo": "<é>"}]`
	template := load(t, tinyModel, "{{ tools | tojson }}")
	var group sync.WaitGroup
	for range 20 {
		group.Go(func() { expect(t, template, chat.Input{Messages: hello, Tools: jsontext.Value(tools)}, tools) })
	}
	group.Wait()
}

func FuzzRender(f *testing.F) {
	f.Add(string(hello), `null`, `{"enable_thinking": false}`)
	f.Add(`[{"role": "assistant", "content": [{"type": "text", "text": "a"}], "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\": 1.5}"}}]}]`,
		`[{"function": {"parameters": {"a": [1, true, null]}}}]`, ``)
	template := load(f, tinyModel, "")
	f.Fuzz(func(t *testing.T, messages, tools, kwargs string) {
		in := chat.Input{Messages: jsontext.Value(messages), Tools: jsontext.Value(tools), Kwargs: jsontext.Value(kwargs)}
		first, err := template.Render(in)
		if err != nil {
			return
		}
		if !in.Messages.IsValid() {
			t.Errorf("rendered %q from messages that are not JSON", first)
		}
		expect(t, template, in, first)
	})
}

func TestASmallInputCannotMakeAHugePrompt(t *testing.T) {
	template := load(t, folderWith(t, map[string]string{"tokenizer_config.json": "{}"}), "{{ tools | tojson(indent=4) }}")
	deep := strings.Repeat("[", 100) + strings.Repeat("0,", 30_000) + "0" + strings.Repeat("]", 100)
	greeting := []byte(`[{"role":"user","content":"Hi"}]`)
	for field, in := range map[string]chat.Input{
		"tools":                {Messages: greeting, Tools: []byte(`[{"x":` + deep + `}]`)},
		"chat_template_kwargs": {Messages: greeting, Kwargs: []byte(`{"x":` + deep + `}`)},
		"messages":             {Messages: []byte(`[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"{\"x\":` + deep + `}"}}]}]`)},
	} {
		if _, err := template.Render(in); err == nil || !strings.HasPrefix(err.Error(), field+" has too many JSON values") {
			t.Errorf("%s: got %v", field, err)
		}
	}
}
