package ranks

import (
	"bytes"
	"reflect"
	"testing"

	"baton/internal/device"
	"baton/internal/model"
)

var sampleBatch = model.Batch{
	Tokens: []int32{7, 8, 9}, Positions: []int32{40, 0, 1}, SampleRows: []int32{0}, Homes: []int32{1, 0},
	Segments: []device.Segment{{Rows: 1, Position: 40, Owner: 6, Blocks: []int32{5, 2}}, {Rows: 2, Blocks: []int32{3}}},
	Copies:   []model.Copy{{Home: 1, From: 4, To: 2}},
}

func TestABatchArrivesWhole(t *testing.T) {
	var got received
	frame := appendBatch(nil, &sampleBatch)
	if err := got.decode(frame); err != nil || !reflect.DeepEqual(got.Batch, sampleBatch) {
		t.Errorf("got %+v, %v", got.Batch, err)
	}
	if got.decode(frame[:len(frame)-4]) == nil {
		t.Error("a batch that was cut short was taken")
	}
}

func FuzzDecodeBatch(f *testing.F) {
	f.Add(appendBatch(nil, &sampleBatch))
	f.Fuzz(func(t *testing.T, frame []byte) {
		var got received
		if got.decode(frame) == nil && !bytes.Equal(appendBatch(nil, &got.Batch), frame) {
			t.Errorf("%x was read as %+v", frame, got.Batch)
		}
	})
}
