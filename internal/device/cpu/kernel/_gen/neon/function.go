package main

import (
	"fmt"
	"go/token"
	"go/types"
	"math"
	"slices"
	"strings"
)

var sizes = types.SizesFor("gc", "arm64")

// freeRegisters leaves out those of the platform, the assembler and the runtime.
var freeRegisters = []register{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 19, 20, 21, 22, 23, 24, 25}

// scratch holds a value for the length of a few instructions.
const scratch register = 26

// function is one kernel being written. Vectors that last are taken from V31
// down and set up on entry; temporary ones are taken from V0 up.
type function struct {
	offsets                      map[string]int64 // of the arguments, and of "ret"
	entry, body                  []string
	registers                    int
	lasting                      int
	temporaries, mostTemporaries int
	constants                    map[uint32]vector
}

// function writes a kernel, given its name and signature in Go.
func (o *output) function(name, signature string, write func(f *function)) {
	f := &function{constants: map[uint32]vector{}}
	size := f.layOut(signature)
	write(f)
	f.op("RET")
	declaration := "func " + name + strings.TrimPrefix(signature, "func")
	fmt.Fprintf(&o.stubs, "\n//go:noescape\n%s\n", declaration)
	fmt.Fprintf(&o.assembly, "\n// %s\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", declaration, name, size)
	o.assembly.WriteString(strings.Join(slices.Concat(f.entry, f.body), "\n") + "\n")
}

// layOut places the arguments in the caller's frame, and returns their size.
func (f *function) layOut(signature string) (size int64) {
	parsed, err := types.Eval(token.NewFileSet(), nil, token.NoPos, signature)
	if err != nil {
		panic(err)
	}
	f.offsets = map[string]int64{}
	place := func(name string, t types.Type, alignment int64) {
		f.offsets[name] = (size + alignment - 1) &^ (alignment - 1)
		size = f.offsets[name] + sizes.Sizeof(t)
		if _, isSlice := t.(*types.Slice); isSlice {
			f.offsets[name+"_base"], f.offsets[name+"_len"] = f.offsets[name], f.offsets[name]+8
		}
	}
	s := parsed.Type.(*types.Signature)
	for v := range s.Params().Variables() {
		place(v.Name(), v.Type(), sizes.Alignof(v.Type()))
	}
	for v := range s.Results().Variables() {
		place("ret", v.Type(), 8)
	}
	return size
}

func instruction(opcode string, operands ...any) string {
	words := make([]string, len(operands))
	for i, operand := range operands {
		if n, isNumber := operand.(int); isNumber {
			words[i] = fmt.Sprint("$", n)
		} else {
			words[i] = fmt.Sprint(operand)
		}
	}
	return strings.TrimRight("\t"+opcode+" "+strings.Join(words, ", "), " ")
}

// op emits an instruction. As in all of Go's assembly, the destination is last.
// An int is an immediate.
func (f *function) op(opcode string, operands ...any) {
	f.body = append(f.body, instruction(opcode, operands...))
}

func (f *function) label(name string) { f.body = append(f.body, name+":") }

// repeat is a loop that runs count times, and at least once.
func (f *function) repeat(name string, count any, body func()) {
	left := f.register()
	f.op("MOVD", count, left)
	f.countDown(name, left, body)
}

// countDown is repeat for a count that is in a register already.
func (f *function) countDown(name string, left register, body func()) {
	f.label(name)
	f.scope(body)
	f.op("SUB", 1, left)
	f.op("CBNZ", left, name)
}

// argument is where a parameter lies in the caller's frame.
func (f *function) argument(name string) string {
	offset, known := f.offsets[name]
	if !known {
		panic("no parameter " + name)
	}
	return fmt.Sprintf("%s+%d(FP)", name, offset)
}

func (f *function) register() register {
	f.registers++
	return freeRegisters[f.registers-1]
}

// parameter loads a pointer or an int on entry.
func (f *function) parameter(name string) register {
	r := f.register()
	f.entry = append(f.entry, instruction("MOVD", f.argument(name), r))
	return r
}

// lastingVector is one that scope leaves alone.
func (f *function) lastingVector() vector {
	f.lasting++
	f.checkVectors()
	return vector(32 - f.lasting)
}

func (f *function) vector() vector {
	f.temporaries++
	f.checkVectors()
	return vector(f.temporaries - 1)
}

func (f *function) vectors(count int) []vector {
	list := make([]vector, count)
	for i := range list {
		list[i] = f.vector()
	}
	return list
}

// scope runs write, and frees the temporary vectors that it took.
func (f *function) scope(write func()) {
	before := f.temporaries
	write()
	f.mostTemporaries = max(f.mostTemporaries, f.temporaries)
	f.temporaries = before
}

func (f *function) checkVectors() {
	if f.lasting+max(f.temporaries, f.mostTemporaries) > 32 {
		panic("out of vector registers")
	}
}

func (f *function) fill(move, word string) vector {
	v := f.lastingVector()
	f.entry = append(f.entry, instruction(move, word, scratch), instruction("VDUP", scratch, v))
	return v
}

// broadcast fills a vector with a float32 parameter.
func (f *function) broadcast(name string) vector { return f.fill("MOVWU", f.argument(name)) }

// bits is a vector of one constant word, which must not be written to.
func (f *function) bits(word uint32) vector {
	if _, known := f.constants[word]; !known {
		f.constants[word] = f.fill("MOVD", fmt.Sprintf("$%#x", word))
	}
	return f.constants[word]
}

// splat is bits for a number.
func (f *function) splat(value float32) vector { return f.bits(math.Float32bits(value)) }
