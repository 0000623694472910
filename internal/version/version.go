// Package version says which build of Baton is running.
package version

import "runtime/debug"

// stamped is set by the linker: -X baton/internal/version.stamped=v1.2.3.
var stamped string

// String returns the version that the build was stamped with, or else the one
// that the go command recorded, or else "devel".
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
