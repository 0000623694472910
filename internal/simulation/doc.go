// Package simulation has only tests. They run a fleet on a simulated clock and network,
// with the real scheduler, block pool, leases and failover decisions inside it, and a hash
// in place of the model. One seed picks the fleet, its traffic and its faults, and replays them.
// What the engine adds to leases (tickets, early receivers) is simulated in its own package.
package simulation
