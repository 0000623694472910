package engine

import (
	"crypto/sha256"
	"fmt"
)

// PairDigest is equal for engines that can hand KV to each other.
func (e *Engine) PairDigest() string {
	layout := e.cache.Layout
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendln(nil, e.options.Fingerprint, layout.Layers, layout.Heads, layout.HeadSize)))
}
