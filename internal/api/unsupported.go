package api

// These are the fields of OpenAI and TensorRT-LLM whose features Baton lacks,
// each with the values at which it changes nothing.
var (
	unsupportedOnBoth = schema{
		"n":                             unsupported("1"),
		"best_of":                       unsupported("1"),
		"echo":                          unsupported("false"),
		"logit_bias":                    unsupported("{}"),
		"presence_penalty":              unsupported("0"),
		"frequency_penalty":             unsupported("0"),
		"repetition_penalty":            unsupported("1"),
		"prompt_ignore_length":          unsupported("0"),
		"min_p":                         unsupported("0"),
		"top_p_min":                     unsupported("0"),
		"min_tokens":                    unsupported("0"),
		"use_beam_search":               unsupported("false"),
		"length_penalty":                unsupported("1"),
		"early_stopping":                unsupported("false"),
		"spaces_between_special_tokens": unsupported("true"),
		"response_format":               unsupported(`{"type":"text"}`),
		"truncate_prompt_tokens":        unsupported(),
		"cache_salt":                    unsupported(),
		"lora_request":                  unsupported(),
		"thinking_token_budget":         unsupported(),
		"conversation_params":           unsupported(),
	}

	unsupportedOnCompletions = schema{
		"suffix":                unsupported(`""`),
		"return_context_logits": unsupported("false"),
	}

	unsupportedOnChat = schema{
		"tools":                  unsupported("[]"),
		"tool_choice":            unsupported(`"none"`, `"auto"`),
		"parallel_tool_calls":    unsupported("true", "false"),
		"functions":              unsupported("[]"),
		"function_call":          unsupported(`"none"`, `"auto"`),
		"documents":              unsupported("[]"),
		"modalities":             unsupported(`["text"]`),
		"store":                  unsupported("false"),
		"metadata":               unsupported("{}"),
		"service_tier":           unsupported(`"auto"`, `"default"`),
		"chat_template":          unsupported(),
		"reasoning_effort":       unsupported(),
		"verbosity":              unsupported(),
		"audio":                  unsupported(),
		"prediction":             unsupported(),
		"web_search_options":     unsupported(),
		"prompt_cache_key":       unsupported(),
		"prompt_cache_retention": unsupported(),
		"safety_identifier":      unsupported(),
		"prompt_token_ids_b64":   unsupported(),
		"agent_hierarchy":        unsupported(),
		"media_io_kwargs":        unsupported(),
		"mm_processor_kwargs":    unsupported(),
	}
)
