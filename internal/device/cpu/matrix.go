package cpu

import (
	"fmt"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// matrix is a packed weight: sections of columns, one after another.
type matrix struct {
	in, out  int
	size     int // in bytes
	sections []*section
}

// section holds consecutive parts of a matrix that one kernel can multiply: all
// in floating point, or all of one quantized type. It is packed as panels, one
// after another. Padding is zero.
type section struct {
	bytes                     []byte
	parts                     int
	first, columns            int
	width, panels, panelBytes int

	quant *kernel.Quant // if nil, the rest applies

	format           kernel.Format
	steps, stepBytes int
}

// size keeps the next section aligned.
func (s *section) size() int { return roundUp(s.panels*s.panelBytes, device.PackedAlignment) }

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
	s := &section{quant: kernel.QuantOf(dtype)}
	for ; s.parts < len(parts) && kernel.QuantOf(parts[s.parts].DType) == s.quant; s.parts++ {
		if parts[s.parts].DType != dtype {
			dtype = device.F32 // neither 16-bit type holds the other
		}
		_, out := dimensions(&parts[s.parts])
		s.columns += out
	}
	if s.quant != nil {
		s.width, s.panelBytes = kernel.QuantPanelWidth, s.quant.PanelBytes(in)
	} else {
		s.format = d.floatFormat(dtype)
		s.steps, s.stepBytes = s.format.Steps(in), d.kernels.StepBytes(s.format)
		s.width, s.panelBytes = d.kernels.PanelWidth, s.steps*s.stepBytes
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

// placeMatrix lays out a matrix in the given memory.
func (d *Device) placeMatrix(packed []byte, parts []device.Source) (*matrix, error) {
	m, err := d.planMatrix(parts)
	if err != nil {
		return nil, err
	}
	if len(packed) != m.size {
		return nil, fmt.Errorf("load %s: it takes %d bytes when packed, not %d", parts[0].Name, m.size, len(packed))
	}
	for _, s := range m.sections {
		s.bytes, packed = packed[:s.size()], packed[s.size():]
	}
	return m, nil
}
