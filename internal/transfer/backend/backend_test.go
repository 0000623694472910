package backend

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestABackendThatCannotRunIsRefusedWithARemedy(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.so")
	for _, name := range []string{"UCX", "NIXL", "MPI", "MOONCAKE"} {
		variable := "BATON_" + name + "_LIBRARY"
		t.Setenv(variable, missing)
		opened, err := Open(name)
		if err == nil || opened.Transport != nil || opened.OrTCP {
			t.Fatalf("%s gave %+v, %v", name, opened, err)
		}
		// A build that loads no library says so, and names other backends.
		text := err.Error()
		if !strings.Contains(text, "backend "+name) || !strings.Contains(text, "$"+variable+": "+missing) && !strings.Contains(text, "DEFAULT") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOnlyTheDefaultBackendMayUseTCPInstead(t *testing.T) {
	if forced, err := Open("TCP"); err != nil || forced.Transport != nil {
		t.Errorf("TCP gave %+v, %v", forced, err)
	}
	opened, err := Open("DEFAULT")
	if err != nil || !opened.OrTCP {
		t.Errorf("DEFAULT gave %+v, %v", opened, err)
	}
	if err := opened.Close(); err != nil {
		t.Error(err)
	}
}
