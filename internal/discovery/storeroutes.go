package discovery

import (
	"encoding/json/v2"
	"math"
	"net/http"
	"strconv"
	"time"

	"baton/internal/access"
	"baton/internal/api"
)

// The routes of a router's store.
const (
	setPath    = "/set"
	getPath    = "/get"
	deletePath = "/delete"
	expirePath = "/expire"
	prefixPath = "/get_prefix"
)

// An operation's result is sent with status 200 if ok, and otherwise with 400.
type operation func(*http.Request) (result any, ok bool, err error)

func (s *store) mount(mux *api.Mux) {
	route := func(method, path string, do operation) {
		mux.Route(access.Internal, method, path, func(w http.ResponseWriter, r *http.Request) {
			result, ok, err := do(r)
			if err != nil {
				api.WriteError(w, api.AsError(r.Context(), err))
				return
			}
			status := http.StatusOK
			if !ok {
				status = http.StatusBadRequest
			}
			_ = api.WriteJSON(w, status, map[string]any{"result": result}) // fails only if the caller has gone
		})
	}
	route(http.MethodPost, setPath, s.set)
	route(http.MethodGet, getPath, s.get)
	route(http.MethodDelete, deletePath, s.delete)
	route(http.MethodGet, expirePath, s.expire)
	route(http.MethodGet, prefixPath, s.getPrefix)
}

func (s *store) set(r *http.Request) (any, bool, error) {
	var in storeItem
	if json.UnmarshalRead(http.MaxBytesReader(nil, r.Body, maxItemBytes), &in) != nil {
		return nil, false, api.Errorf(http.StatusBadRequest, "the body must be a JSON object of at most %d bytes, with the strings key and value and the number ttl", maxItemBytes)
	}
	if in.Key == "" || len(in.Key) > maxKeyBytes {
		return nil, false, api.Invalid("key", "must have 1 to %d bytes", maxKeyBytes)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch _, exists := s.lookUp(in.Key); {
	case exists && !in.Overwrite:
		return false, false, nil
	case !exists && len(s.items) >= maxStoreKeys:
		return nil, false, api.Errorf(http.StatusInsufficientStorage, "the store is full with %d keys: use etcd for a cluster of this size", maxStoreKeys)
	}
	it := item{value: in.Value}
	if in.TTL > 0 {
		it.expires = after(in.TTL)
	}
	s.items[in.Key] = it
	s.notify()
	return true, true, nil
}

func after(seconds float64) time.Time {
	return time.Now().Add(time.Duration(max(-1, min(seconds, maxTTLSeconds)) * float64(time.Second)))
}

func (s *store) get(r *http.Request) (any, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if it, ok := s.lookUp(r.URL.Query().Get("key")); ok {
		return it.value, it.value != "", nil
	}
	return nil, false, nil
}

func (s *store) delete(r *http.Request) (any, bool, error) {
	key := r.URL.Query().Get("key")
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.lookUp(key)
	delete(s.items, key)
	s.notify()
	return ok, ok, nil
}

func (s *store) expire(r *http.Request) (any, bool, error) {
	query := r.URL.Query()
	ttl, err := strconv.ParseFloat(query.Get("ttl"), 64)
	if err != nil || math.IsNaN(ttl) {
		return nil, false, api.Invalid("ttl", "must be a number of seconds")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	it, ok := s.lookUp(query.Get("key"))
	if ok {
		s.items[query.Get("key")] = item{it.value, after(ttl)}
	}
	return ok, ok, nil
}

func (s *store) getPrefix(r *http.Request) (any, bool, error) {
	query := r.URL.Query()
	found := s.withPrefix(query.Get("key_prefix"))
	if keysOnly, _ := strconv.ParseBool(query.Get("keys_only")); keysOnly {
		for key := range found {
			found[key] = ""
		}
	}
	return found, len(found) > 0, nil
}
