package kvcache

// search finds the longest run of full columns of prefix, beyond those that t knows, after which every
// group has all that it needs. It leaves their blocks in p.found. Reached is how far the first group has
// them. If even that one has a window, it may have gaps, and only a thorough search looks past those.
func (p *Pool) search(t *Table, prefix []int32, thorough bool) (hit, reached link) {
	hit, reached, p.found = t.known, t.known, p.found[:0]
	clear(p.runs)
	for at, own := p.nextLink(t, t.known, prefix); own != nil; at, own = p.nextLink(t, at, prefix) {
		if p.findColumn(at); p.runs[0] == at.blocks {
			if p.fullGroups > 0 || !thorough {
				break
			}
			continue
		}
		if reached = at; p.runsSuffice(max(at.blocks*p.options.TokensPerBlock, t.Received), at.blocks) {
			hit = at
		}
	}
	p.found = p.found[:(hit.blocks-t.known.blocks)*p.groups]
	for group := p.fullGroups; group < p.groups; group++ {
		passed := min(hit.blocks, p.firstColumn(group, max(hit.blocks*p.options.TokensPerBlock, t.Received)))
		for column := range passed - t.known.blocks {
			p.found[column*p.groups+group] = noBlock
		}
	}
	return hit, reached
}

// findColumn adds the blocks that end a chain to p.found. A group that lacks its own starts a new run after it.
func (p *Pool) findColumn(at link) {
	for group := range p.groups {
		id, found := p.byDigest[at.digest.in(group)]
		if !found {
			id, p.runs[group] = noBlock, at.blocks
		}
		p.found = append(p.found, id)
	}
}

// runsSuffice says that every group has, of the first columns, all that the row at a position sees.
func (p *Pool) runsSuffice(position, columns int) bool {
	for group, from := range p.runs {
		if from > min(columns, p.firstColumn(group, position)) {
			return false
		}
	}
	return true
}

// findStarts leaves in p.found, for each group, the block that begins most like the
// first that t does not know. It returns how many tokens all of them have right.
func (p *Pool) findStarts(t *Table, tokens []int32) int {
	wanted := tokens[min(t.known.blocks*p.options.TokensPerBlock, len(tokens)):]
	p.found = p.found[:0]
	for group := range p.groups {
		id, same := p.findStart(t, group, wanted)
		p.found, wanted = append(p.found, id), wanted[:same]
	}
	return len(wanted)
}

func (p *Pool) findStart(t *Table, group int, wanted []int32) (best int32, longest int) {
	if !p.reusesParts(t) || len(wanted) == 0 {
		return noBlock, 0
	}
	id, ok := p.byFamily[family{p.parent(t, t.known).in(group), wanted[0]}]
	for scanned := 0; ok && id != noBlock && scanned < familyScan; id, scanned = p.blocks[id].elder, scanned+1 {
		has, same := p.tokensOf(id), 0
		for same < min(len(has), len(wanted)) && has[same] == wanted[same] {
			same++
		}
		if same > longest && (p.options.CopyInUse || p.blocks[id].users == 0) {
			best, longest = id, same
		}
	}
	return best, longest
}
