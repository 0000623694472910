package config

import "log/slog"

// A Secret is a key that no log or message shows. Convert it to a string to use it.
type Secret string

const redacted = "(hidden)"

// String hides the key from package fmt.
func (Secret) String() string { return redacted }

// GoString hides the key from the verb %#v.
func (Secret) GoString() string { return redacted }

// LogValue hides the key from package slog.
func (Secret) LogValue() slog.Value { return slog.StringValue(redacted) }

// MarshalText hides the key where a struct that holds it is logged as JSON.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }
