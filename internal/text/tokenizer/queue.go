package tokenizer

// mergeQueue is a binary heap that yields the lowest rank, and of equal ranks the leftmost.
// container/heap would allocate for every entry, in the hottest loop of encoding.
type mergeQueue []uint64

func (q *mergeQueue) push(rank uint32, position int32) {
	entry := uint64(rank)<<32 | uint64(position)
	heap := append(*q, entry)
	i := len(heap) - 1
	for ; i > 0 && heap[(i-1)/2] > entry; i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i] = entry
	*q = heap
}

func (q *mergeQueue) pop() (rank uint32, position int32) {
	heap, last := *q, len(*q)-1
	top, entry := heap[0], heap[last]
	i := 0
	for child := 1; child < last; child = 2*i + 1 {
		if child+1 < last && heap[child+1] < heap[child] {
			child++
		}
		if entry <= heap[child] {
			break
		}
		heap[i], i = heap[child], child
	}
	heap[i] = entry
	*q = heap[:last]
	return uint32(top >> 32), int32(top)
}
