package weights

import (
	"fmt"
	"io"
	"slices"

	"baton/internal/device"
)

// An MXFP4 tensor is stored as two, whose names end so.
const blocksSuffix, scalesSuffix = "_blocks", "_scales"

const (
	mxfp4CodeBytes = 16
	// largestE8M0 is the last scale under which every number stays finite.
	largestE8M0 = 252
)

// mxfp4Tensor puts each block's scale before its numbers.
type mxfp4Tensor struct{ codes, scales io.ReaderAt }

func (c *checkpoint) mxfp4(name string, shape []int) (device.Source, error) {
	last, values := len(shape)-1, device.MXFP4.BlockValues()
	if last < 1 || shape[last]%values != 0 {
		return device.Source{}, c.tensors[name+blocksSuffix].errorf("MXFP4 needs rows of whole blocks of %d, but the model's shape is %v; %s", values, shape, wrongConfig)
	}
	grid := append(slices.Clone(shape[:last]), shape[last]/values)
	codes, err := c.findBytes(name+blocksSuffix, append(slices.Clone(grid), mxfp4CodeBytes))
	if err != nil {
		return device.Source{}, err
	}
	scales, err := c.findBytes(name+scalesSuffix, grid)
	if err != nil {
		return device.Source{}, err
	}
	data := computed{int64(device.MXFP4.Size()), scales.end - scales.begin, mxfp4Tensor{codes.data(), scales.data()}.fill}
	return device.Source{Name: name, DType: device.MXFP4, Shape: slices.Clone(shape), Data: data}, nil
}

func (c *checkpoint) findBytes(name string, shape []int) (tensor, error) {
	t, err := c.find(name, shape)
	if err == nil && t.dtype != "U8" {
		err = t.errorf("dtype %s, but MXFP4 is stored as U8; %s", t.dtype, damaged)
	}
	return t, err
}

// fill makes whole blocks.
func (t mxfp4Tensor) fill(dst []byte, first int64) error {
	raw, release := borrow(len(dst))
	defer release()
	size := device.MXFP4.Size()
	scales, codes := raw[:len(dst)/size], raw[len(dst)/size:]
	if err := readFull(t.scales, scales, first); err != nil {
		return err
	}
	if err := readFull(t.codes, codes, first*mxfp4CodeBytes); err != nil {
		return err
	}
	for i, scale := range scales {
		if scale > largestE8M0 {
			return fmt.Errorf("its %s hold the exponent %d, which leaves no finite weights; %s", scalesSuffix, scale, damaged)
		}
		dst[i*size] = scale
		copy(dst[i*size+1:(i+1)*size], codes[i*mxfp4CodeBytes:])
	}
	return nil
}
