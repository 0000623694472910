package pool

// pause tells the core that this is a spin loop.
func pause()
