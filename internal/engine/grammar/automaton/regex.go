package automaton

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp/syntax"
	"slices"
	"unicode"
)

// maxPatternBytes keeps parsing quick, which no Budget can interrupt.
const maxPatternBytes = 64 << 10

// Regex is the strings that a pattern matches from end to end.
func Regex(budget *Budget, pattern string) (*DFA, error) { return compile(budget, pattern, false) }

// Search is the strings in which a pattern matches anywhere.
func Search(budget *Budget, pattern string) (*DFA, error) { return compile(budget, pattern, true) }

var errExplodes = errors.New("it needs too many states: simplify it, or lower its counts of repetitions")

func compile(budget *Budget, pattern string, anywhere bool) (*DFA, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("it is %d bytes, limit is %d: shorten it", len(pattern), maxPatternBytes)
	}
	lookAheads, rest := cutLookAheads(pattern, anywhere)
	dfa, err := determinize(budget, rest, anywhere)
	if err != nil {
		return nil, err
	}
	for _, ahead := range lookAheads {
		starts, err := determinize(budget, ahead.pattern, true)
		switch {
		case err != nil:
			return nil, err
		case ahead.negated:
			dfa = Subtract(budget, dfa, starts)
		default:
			dfa = Intersect(budget, dfa, starts)
		}
	}
	if budget.Spent() {
		return nil, errExplodes
	}
	return dfa, nil
}

func determinize(budget *Budget, pattern string, anywhere bool) (*DFA, error) {
	program, err := parse(budget, pattern)
	if err != nil {
		return nil, err
	}
	s := &subsets{budget: budget, program: program, anywhere: anywhere, seen: make([]int, len(program.Inst))}
	dfa := Explore(budget, s.closure([]uint32{uint32(program.Start)}, syntax.EmptyBeginText), s.visit)
	if budget.Spent() {
		return nil, errExplodes
	}
	return dfa, nil
}

func parse(budget *Budget, pattern string) (*syntax.Prog, error) {
	translated, err := translate(budget, pattern)
	if err != nil {
		return nil, err
	}
	if !budget.Spend(4 * len(translated)) {
		return nil, errExplodes
	}
	tree, err := syntax.Parse(translated, syntax.Perl)
	if wrong, ok := errors.AsType[*syntax.Error](err); ok {
		if wrong.Code == syntax.ErrInvalidRepeatSize {
			return nil, fmt.Errorf("%.40q is a wrong count: counts, and the products of nested ones, go up to 1000", wrong.Expr)
		}
		return nil, fmt.Errorf("%s: %.40q", wrong.Code, wrong.Expr)
	}
	if !budget.Spend(8 * size(tree)) {
		return nil, errExplodes
	}
	program, err := syntax.Compile(tree.Simplify())
	if err == nil && slices.ContainsFunc(program.Inst, looksAround) {
		err = errors.New(`\b, \B and anchors at lines cannot be enforced: write the pattern without them`)
	}
	return program, err
}

// size is about the number of instructions that a pattern compiles to.
func size(tree *syntax.Regexp) int {
	total := 1
	if tree.Op == syntax.OpLiteral {
		total = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		total += size(sub)
	}
	return total * max(1, tree.Min, tree.Max)
}

func looksAround(inst syntax.Inst) bool {
	return inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0
}

// subset is a state: all the places in a program that the text so far can lead to.
type subset struct {
	readers string // the instructions that read a character, four bytes each
	accepts bool
	settled bool // a search has matched, whatever follows
}

type subsets struct {
	budget   *Budget
	program  *syntax.Prog
	anywhere bool
	seen     []int // by instruction, the last pass that came to it
	pass     int
}

func (s *subsets) visit(from subset, edge func(Range, subset)) bool {
	if from.settled {
		edge(Range{0, unicode.MaxRune}, from)
		return true
	}
	var readers []*syntax.Inst
	for rest := []byte(from.readers); len(rest) > 0; rest = rest[4:] {
		readers = append(readers, &s.program.Inst[binary.LittleEndian.Uint32(rest)])
	}
	var next, previous []uint32
	var to subset
	cuts := s.cuts(readers)
	for i := 0; i+1 < len(cuts) && s.budget.Spend(1+len(readers)); i++ {
		next = next[:0]
		for _, inst := range readers {
			if inst.MatchRune(cuts[i]) {
				next = append(next, inst.Out)
			}
		}
		if s.anywhere {
			next = append(next, uint32(s.program.Start))
		}
		if len(next) == 0 {
			continue
		}
		if !slices.Equal(next, previous) {
			to, previous = s.closure(next, 0), append(previous[:0], next...)
		}
		edge(Range{cuts[i], cuts[i+1] - 1}, to)
	}
	return from.accepts
}

// cuts are the characters at which some instruction changes its answer, in order.
func (s *subsets) cuts(readers []*syntax.Inst) []rune {
	cuts := []rune{0, unicode.MaxRune + 1}
	for _, inst := range readers {
		if !s.budget.Spend(2 * len(inst.Rune)) {
			return nil
		}
		for i, r := range inst.Rune { // pairs of first and last, or one character
			cuts = append(cuts, r+rune(i%2))
		}
		if len(inst.Rune) == 1 {
			first := inst.Rune[0]
			cuts = append(cuts, first+1)
			for r := unicode.SimpleFold(first); r != first && syntax.Flags(inst.Arg)&syntax.FoldCase != 0; r = unicode.SimpleFold(r) {
				cuts = append(cuts, r, r+1)
			}
		}
	}
	slices.Sort(cuts)
	return slices.Compact(cuts)
}

// closure is the state of standing at places, where those anchors hold.
func (s *subsets) closure(places []uint32, anchors syntax.EmptyOp) subset {
	readers, matched := s.follow(places, anchors)
	if matched && s.anywhere {
		return subset{accepts: true, settled: true}
	}
	_, accepts := s.follow(places, anchors|syntax.EmptyEndText)
	slices.Sort(readers)
	packed := make([]byte, 0, 4*len(readers))
	for _, place := range readers {
		packed = binary.LittleEndian.AppendUint32(packed, place)
	}
	return subset{readers: string(packed), accepts: accepts}
}

// follow goes as far as it can without reading.
func (s *subsets) follow(places []uint32, anchors syntax.EmptyOp) (readers []uint32, matched bool) {
	s.pass++
	for stack := slices.Clone(places); len(stack) > 0 && s.budget.Spend(1); {
		place := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; s.seen[place] == s.pass {
			continue
		}
		s.seen[place] = s.pass
		switch inst := &s.program.Inst[place]; inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			stack = append(stack, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^anchors == 0 {
				stack = append(stack, inst.Out)
			}
		case syntax.InstMatch:
			matched = true
		case syntax.InstFail:
		default:
			readers = append(readers, place)
		}
	}
	return readers, matched
}
