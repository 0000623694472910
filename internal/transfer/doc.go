// Package transfer is the hand-over protocol, by which a generation worker takes a
// prompt's KV from a context worker. It leaves blocks and holds to the engine, and
// the moving of bytes to TCP or a [Transport].
//
// The two workers' leaders speak on a control connection:
//
//	receiver                                sender
//	hello: ticket, fingerprint, proof    →
//	                                      ← renew, until an early receiver's prompt has blocks
//	                                      ← open: prompt ids, lease, pass, ranks (or refusal)
//	renew, while it waits for room       →
//	want: the positions that it lacks    →
//	renew                                ↔  renew
//	                                      ← trailer: first tokens, seed, scores
//	acknowledgement                      →
//
// After want, each receiving rank pulls its shard from the ranks that have it, on lanes:
//
//	pull: pass, layers, heads, positions →
//	                                      ← grant: transport and size   } on a lane's
//	descriptor                           ↔  descriptor                  } first use
//	                                      ← batches of pieces, as prefill stores them
//	credit, for each batch not on TCP    →
//
// A layer with a window moves only the positions that the token after the prompt sees.
//
// A ticket is good for one hello, and the pass until that hand-over ends. A
// connection of either kind is used again after a success, and closed after a failure.
package transfer
