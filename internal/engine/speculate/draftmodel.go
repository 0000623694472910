package speculate

import (
	"fmt"

	"baton/internal/device"
	"baton/internal/kvcache"
	"baton/internal/model"
)

// DraftModel drafts the likeliest tokens of a smaller model with the target's vocabulary.
//
// It has a KV cache of its own, which it fills from a sequence's tokens only when it is asked
// for a draft. So it costs nothing while drafts do not pay, and a hand-over carries nothing for it.
type DraftModel struct {
	model *model.Model
	cost  float64
	cache device.Cache
	pool  *kvcache.Pool

	readings map[int32]*reading // by Owner
	spare    []*reading

	batch   model.Batch
	drawing []int // for each of the batch's Sampling, the index of its sequence in the step
	drawn   []device.Token
}

// reading is what the draft model has computed of one sequence.
type reading struct {
	table   kvcache.Table
	certain int     // leading tokens that have KV
	guessed []int32 // the tokens after those that have KV too
}

// NewDraftModel drafts with m, which is whole, and whose step takes that share of the target's.
func NewDraftModel(m *model.Model, cost float64) *DraftModel {
	return &DraftModel{model: m, cost: cost, readings: map[int32]*reading{}, drawn: make([]device.Token, model.MaxRows)}
}

func (d *DraftModel) layout(target device.CacheLayout) device.CacheLayout {
	layout := d.model.CacheLayout(target.TokensPerBlock)
	layout.Type = target.Type
	return layout
}

func groupsOf(layout device.CacheLayout) int { return len(layout.Groups().Windows) }

// BlockBytes implements Drafter. The two caches hold equally many tokens.
func (d *DraftModel) BlockBytes(target device.CacheLayout) int64 {
	own := d.layout(target)
	return d.model.Device.BlockBytes(own) * int64(groupsOf(own)) / int64(groupsOf(target))
}

// Open implements Drafter.
func (d *DraftModel) Open(target device.Cache, blocks int) (err error) {
	own := d.layout(target.Layout)
	blocks = blocks / groupsOf(target.Layout) * groupsOf(own)
	if d.cache, err = d.model.Device.NewCache(own, blocks); err != nil {
		return fmt.Errorf("make the draft model's KV cache (kv_cache_config.max_tokens makes it smaller): %w", err)
	}
	d.pool = kvcache.NewPool(kvcache.Options{
		Blocks: blocks, TokensPerBlock: own.TokensPerBlock, Windows: own.Groups().Windows, Ahead: model.MaxRows + MaxDraft, Reuse: true,
	})
	return nil
}

// Cost implements Drafter.
func (d *DraftModel) Cost() float64 { return d.cost }

// Draft implements Drafter. A sequence that is more than a batch behind gets no draft until a later step.
func (d *DraftModel) Draft(step *Step) {
	for _, owner := range step.Ended {
		d.forget(owner)
	}
	for i := range step.Sequences {
		if seq := &step.Sequences[i]; seq.Want > 0 && len(seq.Tokens)+seq.Want <= d.model.Config.MaxPositions {
			d.catchUp(step, i)
		}
	}
	for len(d.batch.Tokens) > 0 {
		d.model.Run(&d.batch, d.cache, d.drawn[:len(d.drawing)], func() bool { return true })
		d.extend(step)
	}
}

func (d *DraftModel) forget(owner int32) {
	if r := d.readings[owner]; r != nil {
		d.pool.Release(&r.table, nil)
		delete(d.readings, owner)
		d.spare = append(d.spare, r)
	}
}

// open returns nil if the cache has no room for the sequence and its draft.
func (d *DraftModel) open(owner int32, seq *Sequence) *reading {
	room := len(seq.Tokens) + seq.Want - 1
	if r := d.readings[owner]; r != nil {
		if d.pool.Grow(&r.table, room) {
			return r
		}
		d.forget(owner) // or sequences could fill the cache between them, and none could go on
		return nil
	}
	if len(d.spare) == 0 {
		d.spare = append(d.spare, &reading{guessed: make([]int32, 0, MaxDraft)})
	}
	r := d.spare[len(d.spare)-1]
	r.table.Salt = seq.Salt
	cached, ok := d.pool.Open(&r.table, seq.Tokens[:len(seq.Tokens)-1], room, 0)
	if !ok {
		return nil
	}
	r.certain, r.guessed = cached, r.guessed[:0]
	d.readings[owner], d.spare = r, d.spare[:len(d.spare)-1]
	return r
}

// catchUp adds the tokens of a sequence that have no KV to the batch.
func (d *DraftModel) catchUp(step *Step, i int) {
	seq, owner := &step.Sequences[i], step.Batch.Segments[i].Owner
	r := d.open(owner, seq)
	if r == nil {
		return
	}
	for _, token := range r.guessed {
		if r.certain == len(seq.Tokens)-1 || seq.Tokens[r.certain] != token {
			break
		}
		r.certain++
	}
	r.guessed = r.guessed[:0]
	d.pool.Advance(&r.table, seq.Tokens[:r.certain])
	end := min(len(seq.Tokens), r.certain+model.MaxRows-len(d.batch.Tokens))
	if end > r.certain {
		d.add(r, r.certain, seq.Tokens[r.certain:end])
	}
	if r.certain = end; end == len(seq.Tokens) {
		d.draw(i)
	}
}

// extend gives each sequence the token that was drawn for it, and makes the batch of those that want more.
func (d *DraftModel) extend(step *Step) {
	b, drawing := &d.batch, d.drawing
	b.Tokens, b.Positions, b.Segments = b.Tokens[:0], b.Positions[:0], b.Segments[:0]
	b.SampleRows, b.Sampling, d.drawing = b.SampleRows[:0], b.Sampling[:0], d.drawing[:0]
	for at, i := range drawing {
		seq, r := &step.Sequences[i], d.readings[step.Batch.Segments[i].Owner]
		if seq.Draft = append(seq.Draft, d.drawn[at].ID); len(seq.Draft) < seq.Want {
			d.add(r, r.certain+len(r.guessed), seq.Draft[len(r.guessed):])
			r.guessed = append(r.guessed, d.drawn[at].ID)
			d.draw(i)
		}
	}
}

func (d *DraftModel) add(r *reading, position int, tokens []int32) {
	b := &d.batch
	for i, token := range tokens {
		b.Tokens = append(b.Tokens, min(token, int32(d.model.Config.Vocabulary-1))) // the target may have more padding
		b.Positions = append(b.Positions, int32(position+i))
	}
	b.Segments = append(b.Segments, device.Segment{Rows: len(tokens), Position: position, Blocks: r.table.Blocks})
}

// draw asks for the likeliest token after the batch's last row.
func (d *DraftModel) draw(sequence int) {
	b := &d.batch
	b.SampleRows, b.Sampling = append(b.SampleRows, int32(len(b.Tokens)-1)), append(b.Sampling, device.Sampling{})
	d.drawing = append(d.drawing, sequence)
}
