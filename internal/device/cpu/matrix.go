package cpu

import (
	"encoding/binary"
	"fmt"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
	"baton/internal/device/cpu/pool"
)

// matrix is a packed weight: sections of columns, one after another.
type matrix struct {
	in, out  int
	size     int // in bytes, at most
	sections []*section
}

// section holds consecutive parts of a matrix that one kernel can multiply: all
// in plain floating point, or all of one quantized type. It is packed as panels,
// one after another. Padding is zero.
//
// A section that may be BF12 has a header before its panels and escapes after them.
// The header opens with their size in 64 bits, which is 0 if it stayed BF16.
type section struct {
	bytes                     []byte
	parts                     int
	first, columns            int
	width, panels, panelBytes int

	quant *kernel.Quant // if nil, the rest applies

	format           kernel.Format // once decoded
	steps, stepBytes int
	coding           *kernel.Coding // nil for plain weights
	headerBytes      int
	escapes          []byte

	// See foresee.
	streams   pool.Ahead
	following *pool.Ahead
}

// size keeps the next section aligned.
func (s *section) size() int {
	return roundUp(s.headerBytes+s.panels*s.panelBytes+len(s.escapes), device.PackedAlignment)
}

// place puts the section at the start of packed, in the form that its header gives, if it fits.
func (s *section) place(packed []byte) (fits bool) {
	if len(packed) < s.headerBytes {
		return false
	}
	header, body := packed[:s.headerBytes], packed[s.headerBytes:]
	if len(header) > 0 && binary.LittleEndian.Uint64(header) > 0 {
		s.coding, s.panelBytes = kernel.BF12, kernel.BF12.Bytes(s.steps)
		rest, size := body[min(s.panels*s.panelBytes, len(body)):], binary.LittleEndian.Uint64(header)
		if size > uint64(len(rest)) {
			return false
		}
		s.escapes = rest[:size]
	}
	if len(packed) < s.size() {
		return false
	}
	s.bytes = body[:s.panels*s.panelBytes]
	return true
}

// column widens the weights of one output.
func (s *section) column(dst []float32, kernels *kernel.Set, column int) {
	switch panel := s.panelOf(column); {
	case s.quant != nil:
		s.quant.Column(dst, panel, column%s.width)
	case s.coding != nil:
		s.coding.Column(dst, panel, s.escapes, column%s.width)
	default:
		kernels.Column(dst, panel, s.format, column%s.width)
	}
}

func (s *section) panelOf(column int) []byte { return s.bytes[column/s.width*s.panelBytes:] }

// find returns the section of an output, and its column there.
func (m *matrix) find(output int) (*section, int) {
	i := len(m.sections) - 1
	for m.sections[i].first > output {
		i--
	}
	return m.sections[i], output - m.sections[i].first
}

// planMatrix lays out a matrix that has no memory yet.
func (d *Device) planMatrix(parts []device.Source) (*matrix, error) {
	if err := checkSources(parts, 2); err != nil {
		return nil, err
	}
	in, _ := dimensions(&parts[0])
	for _, part := range parts {
		switch partIn, partOut := dimensions(&part); {
		case partIn != in:
			return nil, fmt.Errorf("load %s: it has %d inputs, but %s has %d", part.Name, partIn, parts[0].Name, in)
		case partOut > maxBytes/in:
			return nil, fmt.Errorf("load %s: shape %v is beyond any memory", part.Name, part.Shape)
		}
	}
	m := &matrix{in: in}
	for len(parts) > 0 {
		s := d.planSection(parts, in)
		s.first, parts = m.out, parts[s.parts:]
		m.sections, m.out, m.size = append(m.sections, s), m.out+s.columns, m.size+s.size()
	}
	return m, nil
}

// planSection takes as many of the parts as it can.
func (d *Device) planSection(parts []device.Source, in int) *section {
	dtype := parts[0].DType
	s := &section{quant: kernel.QuantOf(dtype), coding: kernel.CodingOf(dtype)}
	for _, part := range parts {
		if kernel.QuantOf(part.DType) != s.quant || kernel.CodingOf(part.DType) != s.coding {
			break
		}
		if part.DType != dtype {
			dtype = device.F32 // neither 16-bit type holds the other
		}
		_, out := dimensions(&part)
		s.parts, s.columns = s.parts+1, s.columns+out
	}
	switch {
	case s.quant != nil:
		s.width, s.panelBytes = kernel.QuantPanelWidth, s.quant.PanelBytes(in)
	case s.coding != nil:
		s.format, s.steps, s.stepBytes = s.coding.Plain, in, d.kernels.Coder().StepBytes(s.coding.Plain)
		s.width, s.panelBytes = kernel.CodedPanelWidth, s.coding.Bytes(in)
	default:
		s.format = d.floatFormat(dtype)
		s.steps, s.stepBytes = s.format.Steps(in), d.kernels.StepBytes(s.format)
		s.width, s.panelBytes = d.kernels.PanelWidth, s.steps*s.stepBytes
		if s.format == kernel.BF16 && d.kernels.HasBF12() && in%2 == 0 {
			s.headerBytes = device.PackedAlignment
		}
	}
	s.panels = ceilDiv(s.columns, s.width)
	return s
}

func (d *Device) floatFormat(dtype device.DType) kernel.Format {
	switch dtype {
	case device.F16:
		return kernel.F16
	case device.BF16:
		return d.kernels.BF16Format()
	default:
		return kernel.F32
	}
}
