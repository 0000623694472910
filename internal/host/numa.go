package host

// Nodes returns the CPUs of each NUMA node that has some. It is empty if the system does not tell.
func Nodes() [][]int { return numaNodes() }

// Confine keeps every thread of this process, present or future, on those of cpus
// that it may use. Memory comes from the node of the thread that first touches it.
func Confine(cpus []int) error { return confine(cpus) }

// Identity returns a name for this machine, and one for the network that this
// process sees of it. Processes with equal networks can share Unix sockets.
func Identity() (machine, network string) { return identity() }
