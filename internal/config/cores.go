package config

import (
	"strings"

	"baton/internal/host"
)

// CoreList is a set of CPU numbers, written as taskset takes them, "0-3,8", or
// as a YAML list.
type CoreList []int

func (d *decoder) decodeCores(v *value, out *CoreList) {
	parts := d.scalars(v)
	if len(parts) == 0 {
		return
	}
	cores, err := host.ParseCPUList(strings.Join(parts, ","))
	if err != nil {
		d.invalid(v, "%v", err)
		return
	}
	*out = cores
}
