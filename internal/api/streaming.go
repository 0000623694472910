package api

import "github.com/tidwall/gjson"

// Streaming is a request's stream and stream_options.
type Streaming struct {
	Enabled         bool
	IncludeUsage    bool // a last chunk has the usage
	ContinuousUsage bool // every chunk has the usage so far

	hasOptions bool
}

// ParseStreaming reads only the streaming fields of a body that passed CheckJSON,
// and refuses what cannot be streamed.
func ParseStreaming(body []byte) (Streaming, error) {
	var s Streaming
	if stream := gjson.GetBytes(body, "stream"); stream.Type != gjson.Null {
		if err := boolean(&s.Enabled)(field{"stream", stream}); err != nil {
			return s, err
		}
	}
	if options := gjson.GetBytes(body, "stream_options"); options.Type != gjson.Null {
		if err := s.readOptions(field{"stream_options", options}); err != nil {
			return s, err
		}
	}
	n, drawn := choicesOf(body)
	return s, s.check(n, drawn)
}

func (s *Streaming) readOptions(f field) error {
	s.hasOptions = true
	s.IncludeUsage = true // TensorRT-LLM's default once the object is present
	return schema{
		"include_usage":          boolean(&s.IncludeUsage),
		"continuous_usage_stats": boolean(&s.ContinuousUsage),
		"include_obfuscation":    unsupported("false"),
	}.read(f)
}

func (s *Streaming) check(n, drawn int) error {
	if s.hasOptions && !s.Enabled {
		return Invalid("stream_options", "needs stream to be true")
	}
	if s.Enabled && drawn > n {
		return Invalid("best_of", "cannot be above n in a stream, since the best are known only at the end")
	}
	return nil
}
