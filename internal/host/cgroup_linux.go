package host

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroupDirs returns every folder that may hold a limit of one controller for
// this process: its own cgroup and all above it, in versions 1 and 2. Some may
// not exist, as in a container that sees its own cgroup at the mount's root.
func cgroupDirs(root fs.FS, controller string) []string {
	var dirs []string
	for line := range strings.Lines(readText(root, "proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		mount := "sys/fs/cgroup"
		if isV1 := fields[1] != ""; isV1 {
			if !slices.Contains(strings.Split(fields[1], ","), controller) {
				continue
			}
			mount += "/" + controller
		}
		for group := path.Join("/", fields[2]); group != "/"; group = path.Dir(group) {
			dirs = append(dirs, mount+group)
		}
		dirs = append(dirs, mount)
	}
	return dirs
}

// readText returns a file's text, or "" if the kernel does not offer the file.
func readText(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return strings.TrimSpace(string(data))
}

// statValue finds the number after key in a table of "key number" lines.
func statValue(table, key string) (int64, bool) {
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == key {
			n, err := strconv.ParseInt(fields[1], 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
