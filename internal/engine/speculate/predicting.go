package speculate

import (
	"slices"

	"baton/internal/device"
	"baton/internal/model"
)

// Predictor is what Predicting needs of a model.Predictor.
type Predictor interface {
	Device() device.Device
	CacheLayout(tokensPerBlock int) device.CacheLayout
	Homes() int
	Cost() float64
	Follow(b *model.Batch, rows []int32, cache device.Cache, out []device.Token)
	Extend(depth int, b *model.Batch, rows []int32, cache device.Cache, out []device.Token)
}

// Predicting drafts from the target's hidden states, with MTP modules or Eagle3.
//
// Its KV at a position comes from the target's state there and the token after it. It follows every row
// that stands, since a state is gone after its step, and so a sequence needs nothing but that KV. Where
// sequences share a prefix, its last position keeps the token that followed in the first of them.
type Predicting struct {
	predictor Predictor
	shadow    Shadow

	sights  []sight // by sequence of the step
	tables  []int32 // that they are cut from
	batch   model.Batch
	rows    []int32 // for each of the batch's, where its state is
	drawing []int   // for each of the batch's Sampling, the index of its sequence in the step
	drawn   []device.Token
}

// sight is the blocks of a sequence that the predictor has, and how many positions lie in the others.
type sight struct {
	blocks  []int32
	skipped int
}

// NewPredicting drafts with p. Workers whose predictors have the same name hand its KV over.
func NewPredicting(p Predictor, name string) *Predicting {
	return &Predicting{predictor: p, shadow: Shadow{Name: name}, drawn: make([]device.Token, model.MaxRows)}
}

// Shadow is the KV that travels in a hand-over.
func (p *Predicting) Shadow() *Shadow { return &p.shadow }

func (p *Predicting) layout(target device.CacheLayout) device.CacheLayout {
	layout := p.predictor.CacheLayout(target.TokensPerBlock)
	layout.Type = target.Type
	return layout
}

// BlockBytes implements Drafter.
func (p *Predicting) BlockBytes(target device.CacheLayout) int64 {
	return int64(p.predictor.Homes()) * p.predictor.Device().BlockBytes(p.layout(target))
}

// Open implements Drafter.
func (p *Predicting) Open(target device.Cache, blocks int) error {
	return p.shadow.open(p.predictor.Device(), p.layout(target.Layout), target, p.predictor.Homes(), blocks)
}

// Cost implements Drafter.
func (p *Predicting) Cost() float64 { return p.predictor.Cost() }

// Draft implements Drafter.
func (p *Predicting) Draft(step *Step) {
	for _, c := range step.Batch.Copies {
		p.shadow.copyBlock(int(c.Home), c.To, c.From)
	}
	p.sights, p.tables = p.sights[:0], p.tables[:0]
	row := 0
	for i, segment := range step.Batch.Segments {
		seq, end := &step.Sequences[i], segment.Position+step.Sequences[i].Kept
		p.look(int(step.Batch.Homes[i]), segment, max(end, min(end+seq.Want-1, seq.Room)))
		p.add(i, segment.Position, seq.Tokens[segment.Position+1:end+1], row, seq.Want > 0)
		row += segment.Rows
	}
	if len(p.rows) > 0 {
		p.predictor.Follow(&p.batch, p.rows, p.shadow.cache, p.drawn[:len(p.drawing)])
	}
	for depth := 1; p.extend(step); depth++ {
		p.predictor.Extend(depth, &p.batch, p.rows, p.shadow.cache, p.drawn[:len(p.drawing)])
	}
}

// look adds the sight of a sequence that will be written from its segment's position up to another.
func (p *Predicting) look(home int, segment device.Segment, to int) {
	at := len(p.tables)
	p.tables = p.shadow.Table(p.tables, home, segment.Blocks, to)
	all := p.tables[at:]
	p.shadow.prepare(all, segment.Position)
	seen := slices.DeleteFunc(all, p.shadow.lacks)
	p.sights = append(p.sights, sight{seen, (len(all) - len(seen)) * p.shadow.cache.Layout.TokensPerBlock})
}

// add gives the batch rows of a sequence, whose states start at a row. With draw, it asks for the likeliest token after them.
func (p *Predicting) add(sequence, position int, tokens []int32, row int, draw bool) {
	b, sight := &p.batch, &p.sights[sequence]
	for i, token := range tokens {
		b.Tokens, b.Positions, p.rows = append(b.Tokens, token), append(b.Positions, int32(position+i)), append(p.rows, int32(row+i))
	}
	b.Segments = append(b.Segments, device.Segment{Rows: len(tokens), Position: position - sight.skipped, Blocks: sight.blocks})
	if draw {
		b.SampleRows, b.Sampling = append(b.SampleRows, int32(len(b.Tokens)-1)), append(b.Sampling, device.Sampling{})
		p.drawing = append(p.drawing, sequence)
	}
}

// extend gives each sequence the token that was drawn for it, and makes the batch of those that want more, if any do.
func (p *Predicting) extend(step *Step) bool {
	b, drawing := &p.batch, p.drawing
	b.Tokens, b.Positions, b.Segments, b.SampleRows, b.Sampling = b.Tokens[:0], b.Positions[:0], b.Segments[:0], b.SampleRows[:0], b.Sampling[:0]
	p.rows, p.drawing = p.rows[:0], p.drawing[:0]
	for at, i := range drawing {
		seq := &step.Sequences[i]
		seq.Draft = append(seq.Draft, p.drawn[at].ID)
		if position := len(seq.Tokens) + len(seq.Draft) - 2; len(seq.Draft) < seq.Want && position < seq.Room {
			p.add(i, position, seq.Draft[len(seq.Draft)-1:], at, true)
		}
	}
	return len(p.rows) > 0
}
