package nixl

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"baton/internal/native"
)

// library is the functions of NIXL's C interface.
type library struct {
	createAgent, destroyAgent                                      native.Func
	pluginParams, destroyMemoryList, destroyParams                 native.Func
	createBackend, destroyBackend                                  native.Func
	createRegions, addRegion, destroyRegions, register, deregister native.Func
	localMetadata, loadMetadata, dropMetadata                      native.Func
	createSpans, addSpan, destroySpans                             native.Func
	createRequest, post, status, release, destroyRequest           native.Func
	free                                                           native.Func
}

// search looks in the wheels of the Python on PATH, of the active environment and of the user.
func search() native.Search {
	const wheel = ".nixl_cu1[0-9].mesonpy.libs"
	const below = "lib/python3*/*-packages/" + wheel
	var folders []string
	for _, dir := range filepath.SplitList(os.Getenv("PYTHONPATH")) {
		if filepath.IsAbs(dir) {
			folders = append(folders, filepath.Join(dir, wheel))
		}
	}
	folders = slices.Concat(folders, native.Prefixes(below, "python3"), []string{"/usr/local/" + below, "/opt/nvidia/nvda_nixl/lib/*-linux-gnu"})
	if home, err := os.UserHomeDir(); err == nil {
		folders = append(folders, filepath.Join(home, ".local", below))
	}
	return native.Search{
		Title: "NIXL", Variable: "BATON_NIXL_LIBRARY", Files: []string{"libnixl_capi.so"}, Folders: folders,
		Remedy: "install it (pip install --no-deps nixl-cu12; it needs no GPU), or choose the backend UCX or DEFAULT",
	}
}

func load() (*library, error) {
	object, err := search().Open()
	if err != nil {
		return nil, err
	}
	l := new(library)
	if err := object.Bind("", map[string]*native.Func{"free": &l.free}); err != nil {
		return nil, err
	}
	return l, object.Bind("nixl_capi_", map[string]*native.Func{
		"create_configured_agent": &l.createAgent, "destroy_agent": &l.destroyAgent,
		"get_plugin_params": &l.pluginParams, "destroy_mem_list": &l.destroyMemoryList, "destroy_params": &l.destroyParams,
		"create_backend": &l.createBackend, "destroy_backend": &l.destroyBackend,
		"create_reg_dlist": &l.createRegions, "reg_dlist_add_desc": &l.addRegion, "destroy_reg_dlist": &l.destroyRegions,
		"register_mem": &l.register, "deregister_mem": &l.deregister,
		"get_local_partial_md": &l.localMetadata, "load_remote_md": &l.loadMetadata, "invalidate_remote_md": &l.dropMetadata,
		"create_xfer_dlist": &l.createSpans, "xfer_dlist_add_desc": &l.addSpan, "destroy_xfer_dlist": &l.destroySpans,
		"create_xfer_req": &l.createRequest, "post_xfer_req": &l.post, "get_xfer_status": &l.status,
		"release_xfer_req": &l.release, "destroy_xfer_req": &l.destroyRequest,
	})
}

// agentConfig is nixl_capi_agent_config_t.
type agentConfig struct {
	progressThread, _ bool
	_                 int32
	locking           int32
	workers           uint32
	progressDelayUS   uint64
	_                 [8]uint64
}

const (
	statusInProgress = 1
	memoryDRAM       = 0
	operationRead    = 0
	lockingStrict    = 1
)

// check turns a status into an error. NIXL has few, and logs the cause itself.
func check(call string, status uintptr) error {
	if int32(status) >= 0 {
		return nil
	}
	return fmt.Errorf("NIXL: cannot %s (status %d; its own log has the cause)", call, int32(status))
}

func cString(text string) *byte { return &append([]byte(text), 0)[0] }
