// Package shm carries KV between processes of one host, through memory that both map.
// The memory has no name in any file system, so it ends with the last process that
// has it and takes nothing from /dev/shm. It leaves the protocol to package transfer.
package shm

// Name is the transport's label.
const Name = "shm"
