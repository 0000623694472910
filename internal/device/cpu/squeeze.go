package cpu

import (
	"encoding/binary"

	"baton/internal/device/cpu/kernel"
)

// roundsPerEscape is the least for which BF12 pays: each escape costs a mispredicted branch.
const roundsPerEscape = 8

// eachPanel is a job for loading, where a closure does no harm.
type eachPanel func(thread, panel int)

func (f eachPanel) Do(thread, panel int) { f(thread, panel) }

// squeeze turns a packed section of BF16 into BF12 in place, unless that would
// not be smaller and faster. It notes the result in the section's header, and
// leaves the bytes that it frees zero.
func (d *Device) squeeze(s *section, header []byte) {
	plain := func(panel int) []byte { return s.bytes[panel*s.panelBytes:][:s.panelBytes] }
	plans := make([]kernel.BF12Plan, s.panels)
	d.pool.Run(eachPanel(func(_, panel int) { plans[panel] = kernel.PlanBF12(plain(panel)) }), s.panels)
	offsets, escaped := make([]int, s.panels+1), 0
	for i := range plans {
		offsets[i+1], escaped = offsets[i]+plans[i].EscapeBytes(), escaped+plans[i].Escapes
	}
	size := kernel.BF12.Bytes(s.steps)
	if escaped*roundsPerEscape > s.panels*s.steps/2 || s.panels*size+offsets[s.panels] >= s.panels*s.panelBytes {
		return
	}
	escapes := make([]byte, offsets[s.panels])
	d.pool.Run(eachPanel(func(thread, panel int) {
		d.readBuffers[thread] = resize(d.readBuffers[thread], size)
		plans[panel].Encode(d.readBuffers[thread], plain(panel), escapes, offsets[panel])
		copy(plain(panel), d.readBuffers[thread])
	}), s.panels)
	end := 0
	for panel := range s.panels {
		end += copy(s.bytes[end:], plain(panel)[:size])
	}
	end += copy(s.bytes[end:], escapes)
	clear(s.bytes[end:])
	binary.LittleEndian.PutUint64(header, uint64(len(escapes)))
}
