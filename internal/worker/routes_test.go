package worker

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/blockhash"
	"baton/internal/text/chat"
	"baton/internal/text/tokenizer"
)

func getJSON[T any](w running, path string) (v T) {
	w.t.Helper()
	if err := json.Unmarshal([]byte(w.get(path)), &v, json.RejectUnknownMembers(true)); err != nil {
		w.t.Fatal(err)
	}
	return v
}

func (w running) drain() gjson.Result {
	w.t.Helper()
	return gjson.Parse(w.read(w.call(http.MethodPost, api.DrainEventsPath, "", "")))
}

func TestServerInfoAndHealthGenerate(t *testing.T) {
	w := startLlama(t)
	expect(t, "info", gjson.Get(w.get(api.ServerInfoPath), "[disaggregated_params.ctx_dp_rank,kv_cache_hash_algo,tokens_per_block,max_batch_size]").Raw, `[0,"v1_block_key",32,2048]`)
	expect(t, "status", w.call(http.MethodGet, "/health_generate", "", "").StatusCode, http.StatusOK)
	expect(t, "prompt tokens read", w.metric(promptTokens), "1")
	w.awaitClean()
}

// startSmallCache has room for three blocks of four tokens.
func startSmallCache(t *testing.T, events int) running {
	cfg := configure(t, "llama")
	cfg.KVCache.TokensPerBlock, cfg.KVCache.MaxTokens, cfg.KVCache.EventBufferMaxSize = 4, 12, events
	return startWorker(t, cfg)
}

func (w running) cache(first int32) []uint64 {
	w.t.Helper()
	prompt := []int32{first, 2, 3, 4, 5, 6, 7, 8, 9}
	w.whole(fields{"prompt": prompt, "max_tokens": 1})
	return slices.Sorted(slices.Values(blockhash.Prompt(prompt, 4, "")))
}

func TestDrainedEvents(t *testing.T) {
	w := startSmallCache(t, 100)
	expect(t, "created", w.drain().Raw, `[{"event_id":0,"window_size":2048,"hash_algo":"v1_block_key","data":{"type":"created","num_blocks_per_cache_level":[3]}}]`)
	w.cache(1)
	stored := w.drain().Get("0")
	expect(t, "stored", stored.Get("[event_id,data.type,data.parent_hash,data.blocks.#.block_hash,data.blocks.1.tokens.#.token_id]").Raw,
		`[1,"stored",null,[924206229973855,2728178455351807326],[5,6,7,8]]`)
	expect(t, "a block", stored.Get("data.blocks.0.[type,cache_level,priority,tokens.0]").Raw, `["stored_block",0,35,{"type":"unique_token","token_id":1,"token_extra_id":0}]`)
	expect(t, "again", w.drain().Raw, "[]")
	w.cache(10)
	expect(t, "removed", strings.Contains(w.drain().Get(`#(data.type=="removed")#.data.block_hashes`).Raw, "2728178455351807326"), true)

	off := startSmallCache(t, 0)
	off.cache(1)
	expect(t, "without a buffer", off.drain().Raw, "[]")
}

func TestFollowersRecoverFromGaps(t *testing.T) {
	for _, buffer := range []int{0, 1} {
		w := startSmallCache(t, buffer)
		update := getJSON[api.KVUpdate](w, api.KVEventsPath)
		expect(t, "an empty snapshot", update.Snapshot != nil && len(update.Snapshot) == 0 && update.TokensPerBlock == 4, true)
		known, snapshots := map[uint64]bool{}, 0
		for first := range int32(4) {
			want := w.cache(first)
			w.drain() // takes nothing from followers
			update = getJSON[api.KVUpdate](w, fmt.Sprintf("%s?epoch=%s&from=%d", api.KVEventsPath, update.Epoch, update.Next))
			if update.Snapshot != nil {
				clear(known)
				snapshots++
			}
			for _, event := range append(update.Events, api.KVEvent{Stored: update.Snapshot}) {
				maps.DeleteFunc(known, func(hash uint64, _ bool) bool { return slices.Contains(event.Removed, hash) })
				for _, hash := range event.Stored {
					known[hash] = true
				}
			}
			expectAll(t, "blocks", slices.Sorted(maps.Keys(known)), want)
		}
		expect(t, "events were lost", snapshots > 0, buffer == 1)
		expect(t, "another epoch", len(getJSON[api.KVUpdate](w, fmt.Sprint(api.KVEventsPath, "?epoch=old&from=", update.Next)).Snapshot), 2)
	}
}

func TestTokenizerFilesGiveTheWorkersIDs(t *testing.T) {
	for _, override := range []string{"", "{{ bos_token }}Say {{ messages[0].content }}\n\n"} {
		cfg := configure(t, "llama")
		cfg.ChatTemplate = override
		w, dir := startWorker(t, cfg), t.TempDir()
		for name, content := range getJSON[map[string]string](w, api.TokenizerPath) {
			writeFile(t, dir, name, content)
		}
		tok, err := tokenizer.Load(dir)
		expect(t, "tokenizer", err, nil)
		template, err := chat.Load(dir, "")
		expect(t, "template", err, nil)
		text, err := template.Render(chat.Input{Messages: []byte(`[{"role":"user","content":"Hi"}]`), AddGenerationPrompt: true})
		expect(t, "rendering", err, nil)
		expect(t, "ids", strings.ReplaceAll(fmt.Sprint(tok.Encode(text, false)), " ", ","), w.promptOf(chatting("Hi")))
	}
}
