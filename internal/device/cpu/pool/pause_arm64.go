package pool

// pause holds the core back for a moment in a spin loop.
func pause()
