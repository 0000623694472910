package router

import (
	"errors"
	"fmt"
	"net/http"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/dialect"
	"baton/internal/router/dialect/sglang"
	"baton/internal/router/dialect/trtllm"
	"baton/internal/router/dialect/vllm"
)

// dialectOf also puts back to their defaults the keys that the dialect has no use for.
func dialectOf(cfg *config.Disagg) (dialect.Dialect, error) {
	if cfg.Dialect == config.DialectTRTLLM {
		return trtllm.Dialect{Key: string(cfg.InternalRequestAuthKey), Benchmark: cfg.BenchmarkGenOnly}, nil
	}
	if cfg.BenchmarkGenOnly {
		return nil, fmt.Errorf("TRTLLM_DISAGG_BENCHMARK_GEN_ONLY is for dialect trtllm, but the file has %s: unset it", cfg.Dialect)
	}
	cfg.ScheduleStyle, cfg.GenTokidsCtxbytes = config.ContextFirst, false
	if cfg.Dialect == config.DialectVLLM {
		return vllm.Dialect{}, nil
	}
	return sglang.Dialect{}, nil
}

// engines has the name and the dialect of each, by what it calls itself in its list of models.
var engines = map[string]struct{ name, dialect string }{
	"baton":        {"Baton", config.DialectTRTLLM},
	"tensorrt_llm": {"TensorRT-LLM", config.DialectTRTLLM},
	"vllm":         {"vLLM", config.DialectVLLM},
	"sglang":       {"SGLang", config.DialectSGLang},
}

var errOtherDialect = errors.New("the wrong dialect")

// welcome comes before a worker that has answered a probe takes work, at first or again. Another
// engine's may have restarted unseen, so it is asked anew what it is. One that does not say is believed.
func (r *router) welcome(w *worker, probed http.Header) error {
	owner := "baton"
	if probed.Get(api.WorkerHeader) == "" {
		w.forget()
		models, _ := r.client.observe(r.life, w, message{method: http.MethodGet, path: api.ModelsPath})
		owner = dialect.Owner(models)
	}
	if engine, known := engines[owner]; known && engine.dialect != r.cfg.Dialect {
		return fmt.Errorf("%v speaks %w: it runs %s, but dialect is %s; set dialect to %s, or list another worker",
			w, errOtherDialect, engine.name, r.cfg.Dialect, engine.dialect)
	}
	return nil
}
