package kernel

func tunedSets() []*Set { return nil }
