# Go and make are all that build, run and test need. CONTRIBUTING.md describes each target.

# Some Go installations never fetch the version that go.mod asks for unless told to.
export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PORT ?= 8000
FUZZ ?= .
FUZZ_TIME ?= 10s
SEEDS ?= 10000
TAGS ?=
MEASURE ?= interference
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

# Development tools live outside the checkout, so that all clones share them.
DEV := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/baton-dev
export BATON_WEIGHT_CACHE := $(DEV)/weights
VENV := $(DEV)/venv
PYTHON := $(VENV)/bin/python
PIP_INSTALL := "$(PYTHON)" -m pip install --quiet --disable-pip-version-check
GOLANGCI := $(DEV)/bin/golangci-lint
GOLANGCI_VERSION := 2.15.0
NIXL_VERSION := 1.5.2
SGLANG_VERSION := 1.0.1
# $(call conda,FOLDER,PACKAGES) installs from conda-forge, unless the folder was made from the same list.
conda = grep -qsxF '$(2)' "$(DEV)/$(1)/packages" || \
	{ micromamba create --yes --quiet --prefix "$(DEV)/$(1)" --channel conda-forge $(2) && echo '$(2)' > "$(DEV)/$(1)/packages"; }
# $(call own_python,FOLDER,ARGUMENTS) installs a tool whose pins clash with the others' into an environment of its own.
own_python = { test -x "$(DEV)/$(1)/bin/pip" || python3 -m venv "$(DEV)/$(1)"; } && \
	"$(DEV)/$(1)/bin/pip" install --quiet --disable-pip-version-check $(2)
INTEGRATION_ENV = PATH="$(DEV)/transports/bin:$$PATH:$(DEV)/bin:$(DEV)/cluster/bin" BATON_TEST_PYTHON="$(PYTHON)" \
	BATON_TEST_OPEN_MPI="$(DEV)/openmpi/bin" BATON_NIXL_LIBRARY="$(DEV)/nixl/.nixl_cu12.mesonpy.libs/libnixl_capi.so" \
	BATON_TEST_ROUTERS_PYTHON="$(DEV)/routers/bin/python" BATON_TEST_SGLANG="$(DEV)/engines/sglang"

GO_BUILD = go build -tags '$(TAGS)' -ldflags '-X baton/internal/version.stamped=$(VERSION)'
emulate = GOOS=linux GOARCH=arm64 go test -short -tags static -exec 'qemu-aarch64 -cpu $(1)'
# The kernel generator is a module of its own.
MODULES = . $(patsubst %/go.mod,%,$(shell find internal -name go.mod))
INTEGRATION_FILES = $(shell grep -rlE --include='*_test.go' '^//go:build (.* )?integration' cmd internal)

.PHONY: build run test race test-arm64 integration simulate fuzz lint lint-go lint-python generate tidy-check dist perplexity bench bench-weights bench-scheduler test-vllm routers bench-preprocessing bench-grammar bench-router bench-experts bench-attention bench-fleet bench-failover bench-ranks bench-transfer bench-transports bench-routing bench-serving bench-agreement clean venv python-tools bench-tools programs golangci

build:
	$(GO_BUILD) -o bin/baton ./cmd/baton

run: build
	exec bin/baton up "$(MODEL)" --port $(PORT) --chat $(UP_FLAGS)

test:
	go test ./...

race:
	CGO_ENABLED=1 go test -race -short -timeout 20m ./...

# The NEON kernels under an emulator, on a CPU with the dot product and on one without.
# Emulated arithmetic is slow, so the portable set and the longest cases are left out.
test-arm64:
	$(call emulate,neoverse-n1) -skip 'ChunksThreadsAndBlocks|/portable' ./internal/device/cpu/...
	$(call emulate,neoverse-n1) -run 'AgreesWithTransformers|^TestOneAnswer$$/gpt2' ./internal/model ./internal/engine
	$(call emulate,cortex-a72) -run 'PassesItsCheck|WithinTheirSlices|QuantizedMatMul/neon' ./internal/device/cpu/...

# Runs only the tests in files that carry the tag; "make test" has the others.
integration: python-tools programs routers
	$(INTEGRATION_ENV) go test -tags integration -count=1 -timeout 20m \
		-run "^($$(sed -n 's/^func \(Test[A-Za-z0-9_]*\)(.*/\1/p' $(INTEGRATION_FILES) | paste -s -d '|' -))$$" \
		$(addprefix ./,$(sort $(dir $(INTEGRATION_FILES))))

# Real vLLM takes 8 GB and some minutes, so CI leaves it out.
test-vllm:
	$(call own_python,vllm,--no-deps -r tools/engines/requirements.txt)
	BATON_TEST_VLLM_PYTHON="$(DEV)/vllm/bin/python" go test -tags engines -count=1 -timeout 20m -v -run TestVLLM ./internal/e2e/engines

simulate:
	go test ./internal/simulation ./internal/engine ./internal/engine/scheduler -run TestSimulation -count=1 -timeout 0 -seeds $(SEEDS)

fuzz:
	@set -e; found=$$(grep -roE --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' cmd internal | sed 's/:func /:/' | sort | grep -E '$(FUZZ)') || \
		{ echo 'FUZZ=$(FUZZ) matches no fuzz target, by name or path' >&2; exit 1; }; \
	for each in $$found; do \
		echo "$$each"; \
		go test -run '^$$' -fuzz "^$${each#*:}\$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 10x ./$${each%/*}; \
	done

lint: lint-go lint-python

lint-go: golangci
	set -e; for module in $(MODULES); do \
		go -C $$module vet -tags integration,timed,engines ./...; \
		(cd $$module && "$(GOLANGCI)" run --config "$(CURDIR)/.golangci.yml" ./...); \
	done
	GOOS=darwin GOARCH=arm64 go vet -tags integration ./...
	go vet -tags static ./cmd/baton

lint-python: python-tools
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy tools

generate:
	go generate ./...

tidy-check:
	set -e; for module in $(MODULES); do go -C $$module mod tidy -diff; done

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=baton_$(or $(VERSION),devel)_$${os}_$$arch; \
		GOOS=$$os GOARCH=$$arch $(GO_BUILD) -trimpath -o dist/$$name/baton ./cmd/baton; \
		cp -R LICENSE README.md CONTRIBUTING.md docs examples schema deploy dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz > SHA256SUMS

perplexity: build bench-tools
	"$(PYTHON)" tools/perplexity.py --baton bin/baton $(BENCH_FLAGS)

bench: build bench-tools
	"$(PYTHON)" tools/bench/main.py --baton bin/baton $(BENCH_FLAGS)

bench-weights:
	go test -run '^$$' -bench SharedWeights -benchtime 1x ./cmd/baton $(BENCH_FLAGS)

bench-scheduler:
	go test -run '^$$' -bench SchedulerShare -benchtime 300x ./internal/engine $(BENCH_FLAGS)

bench-experts:
	go test -run '^$$' -bench ExpertsAgainstDense -benchtime 60x ./internal/model $(BENCH_FLAGS)

bench-attention:
	go test -run '^$$' -bench AttentionKinds -benchtime 1s ./internal/device/cpu $(BENCH_FLAGS)

bench-fleet:
	go test -run '^$$' -bench 'Fleet|LongChat' -benchtime 300x ./internal/router/placement $(BENCH_FLAGS)

bench-preprocessing:
	go test -run '^$$' -bench GenerationPreprocessing -benchtime 101x ./internal/worker $(BENCH_FLAGS)

# The peers go into a folder of their own, without the second PyTorch that they would bring.
bench-grammar: python-tools
	$(PIP_INSTALL) --no-deps --upgrade --target "$(DEV)/grammar" llguidance==1.9.1 xgrammar==0.2.9 apache-tvm-ffi==0.1.16
	go test -c -o bin/grammar.test ./internal/engine/grammar
	PYTHONPATH="$(DEV)/grammar" "$(PYTHON)" tools/grammar_bench.py --binary bin/grammar.test --cache "$(DEV)/tokenizers" \
		--schemas ../shared/schemas/jsonschemabench-300.jsonl $(BENCH_FLAGS)
	go test -run '^$$' -bench Refusals -benchtime 1x ./internal/engine/grammar
	go test -tags integration -run '^$$' -bench StructuredDecoding -benchtime 21x ./internal/e2e

bench-router: build routers
	go run ./tools/routers -baton bin/baton -python "$(DEV)/routers/bin/python" -tokenizer "$(MODEL)" $(BENCH_FLAGS)

bench-failover:
	go test -tags integration -run '^$$' -bench 'Overload|Resume' -benchtime 1x -timeout 20m ./internal/e2e $(BENCH_FLAGS)

bench-ranks:
	go test -tags integration -run '^$$' -bench Ranks -benchtime 1x -timeout 20m ./internal/e2e $(BENCH_FLAGS)

bench-transfer:
	go test -run '^$$' -bench . -benchtime 100x ./internal/transfer $(BENCH_FLAGS)
	go test -tags integration,timed -run '^TestOverlap$$' -count 1 -v ./internal/e2e

bench-transports: programs
	$(INTEGRATION_ENV) go test -tags integration -run '^$$' -bench Backends -benchtime 40x ./internal/transfer/backend $(BENCH_FLAGS)

bench-routing:
	@test -f "$(TRACE)" || { echo 'name the trace with TRACE=FILE: docs/routing.md says which' >&2; exit 1; }
	go test ./internal/router/placement -run '^$$' -bench Replay -benchtime 1x -mooncake "$(abspath $(TRACE))" $(BENCH_FLAGS)

bench-serving: build
	python3 tools/serving/measure.py $(MEASURE) --model "$(MODEL)" $(BENCH_FLAGS)

bench-agreement: build
	$(call own_python,aiperf,-r tools/serving/requirements.txt)
	python3 tools/serving/measure.py agreement --model "$(MODEL)" --aiperf "$(DEV)/aiperf/bin/aiperf" $(BENCH_FLAGS)

clean:
	rm -rf bin dist .mypy_cache .ruff_cache

venv:
	@"$(PYTHON)" -m pip --version >/dev/null 2>&1 || python3 -m venv "$(VENV)"

python-tools: venv
	$(PIP_INSTALL) -r tools/requirements.txt

# GCC 12 takes llama.cpp's set-up of AMX for dead stores, which ends in an illegal instruction.
bench-tools: venv
	$(if $(shell grep -sm1 -o amx_tile /proc/cpuinfo),CXXFLAGS="$$CXXFLAGS -fno-tree-dse -fno-dse") $(PIP_INSTALL) -r tools/bench/requirements.txt

# The two MPIs have programs of the same names, so each has a folder. NIXL's wheel works without PyTorch and CUDA.
programs: venv
	$(call conda,transports,ucx=1.22 mpich=5.0)
	$(call conda,openmpi,openmpi=5.0)
	$(call conda,cluster,etcd=3.4.16 kubernetes-server=1.34.3 kubernetes-helm=4.2.0)
	test -d "$(DEV)/nixl/nixl_cu12-$(NIXL_VERSION).dist-info" || \
		$(PIP_INSTALL) --no-deps --upgrade --target "$(DEV)/nixl" nixl-cu12==$(NIXL_VERSION)
	test -d "$(DEV)/engines/sglang/sglang-$(SGLANG_VERSION).dist-info" || \
		$(PIP_INSTALL) --no-deps --no-compile --upgrade --target "$(DEV)/engines/sglang" sglang==$(SGLANG_VERSION)

routers:
	$(call own_python,routers,-r tools/routers/requirements.txt)

golangci:
	@"$(GOLANGCI)" version 2>/dev/null | grep -qF ' $(GOLANGCI_VERSION) ' || \
		GOBIN="$(DEV)/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)
