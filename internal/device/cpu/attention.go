package cpu

import (
	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

const (
	// spanLength is the number of positions that share one softmax maximum. Spans
	// merge in ascending order, so it is part of the numerics.
	spanLength = 256
	// queriesPerTask is how many queries share one reading of a KV head. Twice as
	// many do if that leaves each thread ampleTasks.
	queriesPerTask, ampleTasks = 96, 8
	// fewQueries is the most for which reading the cache, not arithmetic, sets the pace.
	fewQueries = 24
	// minSharedWork, in queries times positions times head size, is the least
	// attention worth a hand-off.
	minSharedWork = 16 << 10
)

// queryBlock is the queries of consecutive tokens of one sequence that share a
// KV head. Its queries are numbered token by token.
type queryBlock struct {
	blocks   []int32
	head     int // of the cache
	row      int // of the first token
	position int // of the first token
	tokens   int
	earliest int // position that any of them sees
	// If the block is split, each span is a task, and their results wait in
	// attentionJob.partials from this index on.
	split    bool
	partials int
}

func (b *queryBlock) end() int       { return b.position + b.tokens }
func (b *queryBlock) firstSpan() int { return b.earliest / spanLength }
func (b *queryBlock) endSpan() int   { return ceilDiv(b.end(), spanLength) }
func (b *queryBlock) spans() int     { return b.endSpan() - b.firstSpan() }
func (b *queryBlock) work() int      { return b.tokens * (b.end() - b.earliest) }

type attentionTask struct {
	block int
	span  int // the first, unless the block is split
}

type attentionJob struct {
	kernels *kernel.Set
	dst, q  view
	cache   *cache
	layer   int
	window  device.Window
	scale   float32
	sinks   []float32 // by query head, or nil
	group   int       // query heads for each KV head
	// stride is the size of one query's result: its output in whole panels,
	// then the softmax's maximum and sum on a line of their own.
	stride        int
	tokensPerTask int

	blocks   []queryBlock
	tasks    []attentionTask
	partials []float32
	threads  []attender
}

// Attend implements device.Device.
func (d *Device) Attend(dst, q device.Tensor, handle device.Cache, layer int, segments []device.Segment, scale float32) {
	d.AttendWithSinks(dst, q, handle, layer, segments, scale, device.Vector{})
}

// AttendWithSinks implements device.Device.
func (d *Device) AttendWithSinks(dst, q device.Tensor, handle device.Cache, layer int, segments []device.Segment, scale float32, sinks device.Vector) {
	c := d.cache(handle, layer)
	heads := q.Cols / c.HeadSize
	require(dst.Rows == q.Rows && dst.Cols == heads*c.ValueSize() && q.Cols%(c.Heads*c.HeadSize) == 0, "Attend: shapes differ")
	require(sinks.Handle == 0 || sinks.Len == heads, "Attend: the sinks are not one for each query head")
	require(scale > 0, "Attend: the scale is not positive")
	checkSegments(segments, c, q.Rows)
	j := &d.attention
	j.dst, j.q, j.cache, j.layer, j.scale = d.view(dst), d.view(q), c, layer, scale
	j.window, j.sinks, j.group = c.Window(layer), d.vector(sinks), heads/c.Heads
	j.stride = roundUp(c.ValueSize(), d.kernels.PanelWidth) + cacheLine/4
	j.tokensPerTask = max(1, queriesPerTask/j.group)
	if q.Rows*c.Heads >= 2*j.tokensPerTask*ampleTasks*d.pool.Threads() {
		j.tokensPerTask *= 2
	}
	work := j.cutIntoBlocks(segments)
	j.cutIntoTasks(work, d.pool.Threads())
	for i := range j.threads {
		j.threads[i].prepare(j)
	}
	if work*j.group*c.HeadSize < minSharedWork {
		for task := range j.tasks {
			j.Do(0, task)
		}
	} else {
		d.pool.Run(j, len(j.tasks))
	}
	for i := range j.blocks {
		if j.blocks[i].split {
			j.threads[0].mergePartials(&j.blocks[i])
		}
	}
}

// cutIntoBlocks returns the sum of their tokens times positions.
func (j *attentionJob) cutIntoBlocks(segments []device.Segment) (work int) {
	j.blocks = j.blocks[:0]
	row, most := 0, j.tokensPerTask
	for _, s := range segments {
		for head := range j.cache.Heads {
			// Later tokens cost more. They go first, so that threads finish together.
			for from := roundUp(s.Rows, most) - most; from >= 0; from -= most {
				b := queryBlock{blocks: s.Blocks, head: head, row: row + from, position: s.Position + from, tokens: min(most, s.Rows-from)}
				b.earliest = j.window.First(b.position)
				j.blocks = append(j.blocks, b)
				work += b.work()
			}
		}
		row += s.Rows
	}
	return work
}

// cutIntoTasks splits the blocks that would leave other threads waiting. Only
// blocks of few queries are split, which keeps the partial results small.
func (j *attentionJob) cutIntoTasks(work, threads int) {
	j.tasks = j.tasks[:0]
	partials := 0
	for i := range j.blocks {
		b := &j.blocks[i]
		few := b.tokens == 1 || b.tokens*j.group <= fewQueries
		b.split = threads > 1 && few && b.spans() > 1 && b.work()*4*threads > work
		if !b.split {
			j.tasks = append(j.tasks, attentionTask{block: i, span: b.firstSpan()})
			continue
		}
		b.partials = partials
		partials += b.spans() * b.tokens * j.group * j.stride
		for span := b.firstSpan(); span < b.endSpan(); span++ {
			j.tasks = append(j.tasks, attentionTask{block: i, span: span})
		}
	}
	j.partials = resize(j.partials, partials)
}

// partial is where the results of one span of a split block wait.
func (j *attentionJob) partial(b *queryBlock, span int) []float32 {
	size := b.tokens * j.group * j.stride
	return j.partials[b.partials+(span-b.firstSpan())*size:][:size]
}

func (j *attentionJob) Do(thread, task int) {
	a, t := &j.threads[thread], j.tasks[task]
	b := &j.blocks[t.block]
	a.loadQueries(b)
	a.nextTask = j.tasks[min(task+1, len(j.tasks)-1)]
	if b.split {
		a.attendSpan(j.partial(b, t.span), b, t.span)
		return
	}
	a.attendSpan(a.total, b, t.span)
	for span := t.span + 1; span < b.endSpan(); span++ {
		a.attendSpan(a.latest, b, span)
		a.merge(a.total, a.latest, b, span)
	}
	a.finish(a.total, b)
}
