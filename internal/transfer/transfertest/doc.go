// Package transfertest holds every transport to the one hand-over protocol, and
// injects faults between two workers. Only tests import it.
package transfertest
