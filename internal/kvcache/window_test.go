package kvcache

import (
	"testing"

	"baton/internal/device"
)

// hybrid has a full group and two with a window of 5, in blocks of 2.
func hybrid(blocks int) *Pool {
	return NewPool(Options{Blocks: blocks, TokensPerBlock: 2, Reuse: true, Windows: []device.Window{{}, {Size: 5}, {Size: 5}}, Ahead: 2})
}

func counting(from, count int) (tokens []int32) {
	for i := range count {
		tokens = append(tokens, int32(from+i))
	}
	return tokens
}

// compute reads a prompt Ahead tokens at a time. It returns how many were cached, and the most blocks ever pinned.
func compute(t *testing.T, p *Pool, tokens []int32) (cached, mostPinned int) {
	t.Helper()
	var table Table
	cached, ok := p.Open(&table, tokens[:len(tokens)-1], len(tokens), 0)
	if !ok {
		t.Fatalf("no room for %d tokens", len(tokens))
	}
	for done := cached; done < len(tokens); {
		done, mostPinned = min(done+p.options.Ahead, len(tokens)), max(mostPinned, p.Pinned())
		p.Advance(&table, tokens[:done])
	}
	p.Release(&table, tokens)
	return cached, mostPinned
}

func TestWindowsTakeTheSameRoomHoweverLongThePrompt(t *testing.T) {
	p := hybrid(58)
	if longest := p.Longest(1000); longest != 100 {
		t.Errorf("the pool takes %d tokens, want 50 blocks beside two quotas of 4", longest)
	}
	if _, pinned := compute(t, p, counting(0, 100)); pinned != 50+2*3 || p.Charged() != 0 {
		t.Errorf("%d blocks were pinned at most, and %d are still charged", pinned, p.Charged())
	}
	onlyWindows := NewPool(Options{Blocks: 4, TokensPerBlock: 2, Reuse: true, Windows: []device.Window{{Size: 5}}, Ahead: 2})
	compute(t, onlyWindows, counting(0, 1000))
	if cached, _ := compute(t, onlyWindows, counting(0, 1004)); cached != 1000 {
		t.Errorf("%d tokens were cached, though the last window was kept", cached)
	}
}

func TestAHitNeedsEveryGroup(t *testing.T) {
	p, shared := hybrid(60), counting(0, 20)
	compute(t, p, append(shared, counting(100, 60)...)) // its windows reuse the blocks that they have passed
	if cached, _ := compute(t, p, append(shared, counting(200, 40)...)); cached >= len(shared) {
		t.Errorf("%d tokens were cached, though only the full group has them", cached)
	}
	// The second prompt has shown where prompts part.
	if cached, _ := compute(t, p, append(shared, counting(300, 40)...)); cached != len(shared) {
		t.Errorf("%d tokens were cached, want %d", cached, len(shared))
	}
}

func TestALongPromptsPassedBlocksDoNotEvictAConversation(t *testing.T) {
	p := hybrid(90)
	compute(t, p, counting(0, 20))
	compute(t, p, counting(100, 100))
	if cached, _ := compute(t, p, counting(0, 30)); cached != 20 {
		t.Errorf("%d tokens were cached, want 20", cached)
	}
}

func TestAReceivedTableHasOnlyItsLastWindowAndPublishesNoPartOfABlock(t *testing.T) {
	p, tokens := hybrid(100), counting(0, 21)
	table := Table{Received: len(tokens)}
	if p.Open(&table, tokens, len(tokens), 0); p.Pinned() != 11+2*3 {
		t.Errorf("%d blocks are pinned for positions 17 to 20 of two windows", p.Pinned())
	}
	p.Advance(&table, tokens)
	p.Release(&table, tokens)
	if cached := p.Cached(&Table{}, tokens); cached != 0 {
		t.Errorf("%d tokens are cached, but the token at 20 sees position 16, which never came", cached)
	}
	if cached := p.Cached(&Table{Received: 30}, counting(0, 30)); cached != 20 {
		t.Errorf("%d tokens are cached for a longer prompt, whose windows need none of them", cached)
	}
}
