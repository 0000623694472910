package transfer

// Annex is bytes for each position that a hand-over carries besides the KV, if both ends have the same
// kind: a drafter's own KV. It is small, so it goes over the control connection, ahead of the trailer.
type Annex struct {
	Name       string // of the kind; empty if there is none
	TokenBytes int
	// Move fills wire with some positions on the sender, and stores them on the receiver. They come in order.
	Move func(wire []byte, positions Range)
}

// sendAnnex sends all of the wanted positions, or none.
func (d *delivery) sendAnnex(blocks []int32) error {
	if d.hold.Annex == nil || d.wanted.Annex == "" {
		return nil
	}
	wanted := d.wanted.Positions
	annex := d.hold.Annex(blocks, wanted)
	if annex.Name != d.wanted.Annex {
		return nil
	}
	step := max(1, maxMessageBytes/annex.TokenBytes)
	buffer := make([]byte, min(step, wanted.Len())*annex.TokenBytes)
	for from := wanted.From; from < wanted.To; from += step {
		positions := Range{from, min(from+step, wanted.To)}
		wire := buffer[:positions.Len()*annex.TokenBytes]
		annex.Move(wire, positions)
		if err := d.write(kindAnnex, wire, nil); err != nil {
			return err
		}
	}
	return nil
}

// receiveAnnex stores what comes of the lacking positions, and returns the frame after it.
func (r *Receiver) receiveAnnex(annex Annex, lacking Range, maxBytes int) (frame, error) {
	for {
		f, err := r.control.receive(maxBytes + annex.TokenBytes)
		if err != nil || f.kind != kindAnnex {
			return f, err
		}
		tokens := len(f.body) / max(annex.TokenBytes, 1)
		if tokens == 0 || tokens > lacking.Len() || tokens*annex.TokenBytes != len(f.body) {
			return f, Errorf(Corrupt, "%d bytes of a drafter's KV came, where %d positions of %d bytes are lacking", len(f.body), lacking.Len(), annex.TokenBytes)
		}
		annex.Move(f.body, Range{lacking.From, lacking.From + tokens})
		lacking.From += tokens
	}
}
