package api

// These are the fields of OpenAI and TensorRT-LLM whose features Baton lacks,
// each with the values at which it changes nothing.
var (
	unsupportedOnBoth = schema{
		"use_beam_search": unsupported("false"),
		"length_penalty":  unsupported("1"),
		"early_stopping":  unsupported("false"),
		"lora_request":    unsupported(),
	}

	unsupportedOnCompletions = schema{
		"suffix":                unsupported(`""`),
		"return_context_logits": unsupported("false"),
	}

	unsupportedOnChat = schema{
		"functions":              unsupported("[]"),
		"function_call":          unsupported(`"none"`, `"auto"`),
		"modalities":             unsupported(`["text"]`),
		"store":                  unsupported("false"),
		"service_tier":           unsupported(`"auto"`, `"default"`),
		"verbosity":              unsupported(),
		"audio":                  unsupported(),
		"prediction":             unsupported(),
		"web_search_options":     unsupported(),
		"prompt_cache_retention": unsupported(),
		"agent_hierarchy":        unsupported(),
		"media_io_kwargs":        unsupported(),
		"mm_processor_kwargs":    unsupported(),
	}
)
