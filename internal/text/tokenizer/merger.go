package tokenizer

import "unicode/utf8"

// merger encodes words, and keeps its memory from one to the next.
type merger struct {
	*bpe
	symbols []symbol
	queue   mergeQueue
	starts  []int // where each of the word's tokens so far begins
}

// symbol is a token in a linked list. A merge keeps the left symbol and unlinks the right.
type symbol struct {
	id         int32
	prev, next int32 // -1 at the ends
	withNext   merge // its id is noToken when there is none
	start      int   // offset in the word
}

// windowBytes is how much of a word is merged at a time. A word can be the whole text.
const windowBytes = 512

// appendWord appends word's tokens to ids.
//
// A long word is merged in windows, which keeps time linear and memory small, and is still exact:
// a row of tokens is the encoding of its text just when each two neighbours are the encoding of
// theirs. So a window starts a few tokens back, and fits on if it makes the first of them again.
// If it does not, it starts twice as far back.
func (m *merger) appendWord(ids []int32, word string) []int32 {
	if id, ok := m.words[word]; ok {
		return append(ids, id)
	}
	base := len(ids)
	m.starts = m.starts[:0]
	for end, width := 0, windowBytes; end < len(word); {
		oldEnd := end
		end = runeBoundary(word, end+width)
		keep, start := m.mergeWindow(ids[base:], word[:end])
		ids, m.starts = ids[:base+keep], m.starts[:keep]
		for i := int32(0); i >= 0 && len(m.symbols) > 0; i = m.symbols[i].next {
			ids, m.starts = append(ids, m.symbols[i].id), append(m.starts, m.symbols[i].start)
		}
		// Advance at least as far as was done over, so that doing over is never most of the work.
		width = max(windowBytes, oldEnd-start)
	}
	return ids
}

// mergeWindow leaves in m.symbols the tokens of word[start:], which follow the first keep of
// those that were found for a shorter part of word.
func (m *merger) mergeWindow(found []int32, word string) (keep, start int) {
	for back := 2; back < len(found); back *= 2 {
		keep = len(found) - back
		m.mergeFrom(word, m.starts[keep])
		if m.symbols[0].id == found[keep] {
			return keep, m.starts[keep]
		}
	}
	m.mergeFrom(word, 0)
	return 0, 0
}

// runeBoundary returns the first offset from at on that is not inside a character.
func runeBoundary(text string, at int) int {
	limit := min(at+utf8.UTFMax-1, len(text))
	for at < limit && !utf8.RuneStart(text[at]) {
		at++
	}
	return min(at, limit)
}

// mergeFrom leaves the tokens of word[start:] in m.symbols, linked from the first.
func (m *merger) mergeFrom(word string, start int) {
	m.spell(word, start)
	if len(m.symbols) == 0 {
		return
	}
	m.symbols[len(m.symbols)-1].next = -1
	for i := range m.symbols {
		m.offer(int32(i))
	}
	for len(m.queue) > 0 {
		rank, i := m.queue.pop()
		left := &m.symbols[i]
		if left.withNext.id == noToken || left.withNext.rank != rank {
			continue // a neighbour merged first
		}
		right := &m.symbols[left.next]
		left.id, left.next = left.withNext.id, right.next
		right.withNext.id = noToken
		if left.next >= 0 {
			m.symbols[left.next].prev = i
		}
		m.offer(i)
		if left.prev >= 0 {
			m.offer(left.prev)
		}
	}
}

// offer queues the merge of symbol i with the next, if there is one.
func (m *merger) offer(i int32) {
	s := &m.symbols[i]
	s.withNext.id = noToken
	if s.next < 0 {
		return
	}
	if found, ok := m.merges[pairKey(s.id, m.symbols[s.next].id)]; ok {
		s.withNext = found
		m.queue.push(found.rank, i)
	}
}

// spell fills m.symbols with the unmerged tokens of word[at:].
func (m *merger) spell(word string, at int) {
	m.symbols = m.symbols[:0]
	for size := 0; at < len(word); at += size {
		size = 1
		if !m.byteLevel && word[at] >= utf8.RuneSelf {
			var r rune
			r, size = utf8.DecodeRuneInString(word[at:])
			if id, ok := m.runeIDs[r]; ok && size > 1 {
				m.appendSymbol(id, at)
				continue
			}
		}
		for i := at; i < at+size; i++ {
			if id := m.byteIDs[word[i]]; id != noToken {
				m.appendSymbol(id, i)
			}
		}
	}
}

func (m *merger) appendSymbol(id int32, start int) {
	i := int32(len(m.symbols))
	m.symbols = append(m.symbols, symbol{id: id, prev: i - 1, next: i + 1, start: start})
}
