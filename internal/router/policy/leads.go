package policy

// leads are the tokens that each worker has been given beyond the one that has had fewest.
type leads struct {
	byAddress map[string]*lead
	// byPosition spares a large fleet a look-up by address for each worker and pick.
	byPosition []*lead
}

type lead struct {
	address string // empty once forgotten
	tokens  int
}

func (l *leads) of(c *Candidate) *lead {
	if c.Position < len(l.byPosition) {
		if known := l.byPosition[c.Position]; known != nil && known.address == c.Address {
			return known
		}
	}
	return l.place(c)
}

func (l *leads) place(c *Candidate) *lead {
	if l.byAddress == nil {
		l.byAddress = map[string]*lead{}
	}
	if l.byAddress[c.Address] == nil {
		l.byAddress[c.Address] = &lead{address: c.Address}
	}
	for len(l.byPosition) <= c.Position {
		l.byPosition = append(l.byPosition, nil)
	}
	l.byPosition[c.Position] = l.byAddress[c.Address]
	return l.byPosition[c.Position]
}

// add measures from the last of the candidates. A worker that is not among
// them keeps its figure, so it is not flooded to make up for its absence.
func (l *leads) add(candidates []Candidate, picked *Candidate) {
	l.of(picked).tokens += picked.MissingTokens
	least := l.of(picked).tokens
	for i := 0; i < len(candidates) && least > 0; i++ {
		least = min(least, l.of(&candidates[i]).tokens)
	}
	for i := 0; i < len(candidates) && least > 0; i++ {
		l.of(&candidates[i]).tokens -= least
	}
}

func (l *leads) forget(address string) {
	if known := l.byAddress[address]; known != nil {
		known.address = ""
		delete(l.byAddress, address)
	}
}
