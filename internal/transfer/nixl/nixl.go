// Package nixl moves KV with NVIDIA's NIXL: the receiver reads the sender's
// region through NIXL's UCX plug-in. The hand-over protocol is left to package transfer.
package nixl

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"baton/internal/native"
	"baton/internal/transfer/staging"
)

// Transport is one NIXL agent.
type Transport struct {
	*library
	thread *native.Thread

	// Only the thread uses the rest.
	agent, backend uintptr
	// peers counts, by agent, the regions that may be reading from it.
	peers map[string]int
	// registered has what undoes each registration, by address. A region that will be used again
	// keeps its own, since a peer that knows an address refuses a new key for it.
	registered map[uintptr]func()
	// regions counts those that are in use.
	regions int
}

// New loads NIXL, which reads its NIXL_* and UCX_* variables now.
func New() (*Transport, error) {
	l, err := load()
	if err != nil {
		return nil, err
	}
	t := &Transport{library: l, thread: native.NewThread(nil), peers: map[string]int{}, registered: map[uintptr]func(){}}
	if err := staging.Do(t.thread, t.start); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *Transport) start() error {
	// Without RDMA a read needs the other side's help. NIXL's own thread gives
	// that: it sleeps until a request comes, or for this long.
	const idleWake = 100 * time.Millisecond
	config := &agentConfig{progressThread: true, locking: lockingStrict, workers: 1, progressDelayUS: uint64(idleWake.Microseconds())}
	var agent, memories, params, backend uintptr
	name, plugin := cString("baton-"+rand.Text()), cString("UCX")
	if err := check("create an agent", t.createAgent.Call(uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(config)), uintptr(unsafe.Pointer(&agent)))); err != nil {
		return err
	}
	t.agent = agent
	if err := check("find its UCX plug-in", t.pluginParams.Call(agent, uintptr(unsafe.Pointer(plugin)), uintptr(unsafe.Pointer(&memories)), uintptr(unsafe.Pointer(&params)))); err != nil {
		return fmt.Errorf("%w: set NIXL_PLUGIN_DIR to the folder of libplugin_UCX.so", err)
	}
	defer t.destroyMemoryList.Call(memories)
	defer t.destroyParams.Call(params)
	if err := check("start its UCX plug-in", t.createBackend.Call(agent, uintptr(unsafe.Pointer(plugin)), params, uintptr(unsafe.Pointer(&backend)))); err != nil {
		return fmt.Errorf("%w: check UCX_TLS and UCX_NET_DEVICES", err)
	}
	t.backend = backend
	return nil
}

// Name returns "nixl".
func (*Transport) Name() string { return "nixl" }

// Close shuts the agent down, unless a frozen peer keeps a region in use: UCX could then abort the process.
func (t *Transport) Close() error {
	return staging.Stop(t.thread, func() {
		if t.regions > 0 {
			return
		}
		for address := range t.registered {
			t.unregister(address)
		}
		if t.backend != 0 {
			t.destroyBackend.Call(t.backend)
		}
		if t.agent != 0 {
			t.destroyAgent.Call(t.agent)
		}
	})
}

// regionList makes NIXL's list of the regions given, which the caller destroys.
func (t *Transport) regionList(regions ...[]byte) (uintptr, error) {
	var list uintptr
	if err := check("list regions", t.createRegions.Call(memoryDRAM, uintptr(unsafe.Pointer(&list)))); err != nil {
		return 0, err
	}
	for _, region := range regions {
		if err := check("list a region", t.addRegion.Call(list, native.Address(region), uintptr(len(region)), 0, 0, 0)); err != nil {
			t.destroyRegions.Call(list)
			return 0, err
		}
	}
	return list, nil
}

// registerRegion makes a region usable in transfers, unless it is already.
func (t *Transport) registerRegion(region []byte) error {
	if t.registered[native.Address(region)] != nil {
		return nil
	}
	list, err := t.regionList(region)
	if err != nil {
		return err
	}
	if err := check("register memory (see ulimit -l)", t.register.Call(t.agent, list, 0)); err != nil {
		t.destroyRegions.Call(list)
		return err
	}
	t.registered[native.Address(region)] = func() {
		t.deregister.Call(t.agent, list, 0)
		t.destroyRegions.Call(list)
	}
	return nil
}

func (t *Transport) unregister(address uintptr) {
	t.registered[address]()
	delete(t.registered, address)
}

// metadata returns what a peer needs to read the regions given or, with none, to reach this agent.
func (t *Transport) metadata(regions ...[]byte) ([]byte, error) {
	list, err := t.regionList(regions...)
	if err != nil {
		return nil, err
	}
	defer t.destroyRegions.Call(list)
	var data *byte
	var length uintptr
	if err := check("describe the agent", t.localMetadata.Call(t.agent, list, uintptr(unsafe.Pointer(&data)), uintptr(unsafe.Pointer(&length)), 0)); err != nil {
		return nil, err
	}
	defer func() { t.free.Call(uintptr(unsafe.Pointer(data))) }()
	return slices.Clone(unsafe.Slice(data, length)), nil
}

// meet loads a peer's metadata, and returns its name.
func (t *Transport) meet(metadata []byte) (string, error) {
	var name *byte
	if err := check("connect to the peer", t.loadMetadata.Call(t.agent, uintptr(unsafe.Pointer(&metadata[0])), uintptr(len(metadata)), uintptr(unsafe.Pointer(&name)))); err != nil {
		return "", err
	}
	peer := native.String(name)
	t.free.Call(uintptr(unsafe.Pointer(name)))
	return peer, nil
}

func (t *Transport) forget(peer string) {
	if t.peers[peer]--; t.peers[peer] == 0 {
		delete(t.peers, peer)
		t.dropMetadata.Call(t.agent, uintptr(unsafe.Pointer(cString(peer))))
	}
}
