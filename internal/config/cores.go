package config

// CoreList is a set of CPU numbers, written as taskset takes them: "0-3,8".
type CoreList []int
