//go:build integration

package config

import "testing"

func TestPublicFilesMatchTheSchema(t *testing.T) { wantValid(t, "../shared/configs/trtllm") }
