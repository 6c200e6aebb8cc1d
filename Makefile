# docs/testing.md describes the test targets and their variables.
BUILD ?= build
PREFIX ?= /usr/local
# Merged loads of fields that were just stored one by one stall the processor, so that vectoriser is off.
CFLAGS ?= -O2 -g -flto=auto -ffat-lto-objects -fno-tree-slp-vectorize
PYTHON ?= /usr/bin/python3
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 10

PACKAGES := libevent_core libevent_extra libevent_openssl openssl sqlite3 jansson libpcre2-8 libxxhash
WARNINGS := -Wall -Wextra -Wshadow -Wconversion $(if $(WERROR),-Werror)
SANITIZE_CFLAGS := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
BASE_CFLAGS := -std=c11 -D_GNU_SOURCE -I. -pthread $(WARNINGS) $(shell pkg-config --cflags $(PACKAGES) 2>/dev/null)
COMPILE := $(CC) $(BASE_CFLAGS) $(CPPFLAGS) $(CFLAGS)
LINK = $(COMPILE) $(LDFLAGS) -o $@ $^ $(shell pkg-config --libs $(PACKAGES)) -lwslay -lm
PARALLEL := --no-print-directory -j$(JOBS)

# Each folder in broker/programs/ is one program. Everything else is the library.
C_FILES := $(sort $(shell find $(wildcard common mnesia-lite cluster broker tests) -name '*.[ch]'))
C_SOURCES := $(filter %.c,$(C_FILES))
LIBRARY := $(filter-out tests/% broker/programs/%,$(C_SOURCES))
PROGRAMS := $(patsubst broker/programs/%,$(BUILD)/%,$(wildcard broker/programs/*))

# Under tests/, each test_*.c and fuzz_*.c is a program, and the other C files support them.
CHECK_SOURCES := $(shell find tests -name 'test_*.c' | sort)
FUZZ_SOURCES := $(wildcard tests/fuzz/fuzz_*.c)
SUPPORT := $(filter-out $(CHECK_SOURCES) $(FUZZ_SOURCES),$(filter tests/%,$(C_SOURCES)))
CHECKS := $(CHECK_SOURCES:%.c=$(BUILD)/%)
SIMULATORS := $(foreach check,$(CHECKS),$(if $(findstring sim,$(notdir $(check))),$(check)))
FUZZERS := $(FUZZ_SOURCES:%.c=$(BUILD)/%)

objects = $(patsubst %.c,$(BUILD)/%.o,$(1))

.PHONY: all check integration test sanitize sim fuzz run-fuzzers lint format demo bench install uninstall deb clean FORCE
.DELETE_ON_ERROR:
.SECONDEXPANSION:

all: $(PROGRAMS)

# Rewritten only when the compiler or its flags change, which rebuilds everything.
$(BUILD)/flags: FORCE
	@pkg-config --print-errors --exists $(PACKAGES) || { echo 'Run scripts/install-deps first.' >&2; exit 1; }
	@mkdir -p $(@D)
	@echo '$(COMPILE) $(LDFLAGS)' | cmp -s - $@ || echo '$(COMPILE) $(LDFLAGS)' >$@

$(BUILD)/%.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c -o $@ $<

$(BUILD)/broker/ui/assets.o: $(wildcard broker/ui/web/*)

$(BUILD)/libwarren.a: $(call objects,$(LIBRARY))
$(BUILD)/libsupport.a: $(call objects,$(SUPPORT))
$(BUILD)/%.a:
	rm -f $@ && $(AR) qcs $@ $^

$(PROGRAMS): $(BUILD)/%: $$(call objects,$$(wildcard broker/programs/$$*/*.c)) $(BUILD)/libwarren.a
	$(LINK)

# Fat objects also hold ordinary code, which links much faster.
$(CHECKS): %: %.o $(BUILD)/libsupport.a $(BUILD)/libwarren.a
	$(LINK) $(shell pkg-config --libs check) $(if $(filter -ffat-lto-objects,$(CFLAGS)),-fno-lto)

$(FUZZERS): %: %.o $(BUILD)/libsupport.a $(BUILD)/libwarren.a
	$(LINK) $(shell pkg-config --libs check) -fsanitize=fuzzer

.PHONY: $(CHECKS:=.run) $(FUZZERS:=.run)
$(CHECKS:=.run): %.run: %
	@$<

$(FUZZERS:=.run): %.run: %
	@scripts/fuzz $< $(FUZZ_SECONDS)

check: $(CHECKS:=.run)

integration: all
	WARREN_BUILD=$(BUILD) $(PYTHON) -m pytest -n $$((2 * $(JOBS))) $(PYTEST_FLAGS)

test:
	@scripts/install-deps build test
	$(MAKE) $(PARALLEL) --output-sync all check
	$(MAKE) --no-print-directory integration

sanitize:
	$(MAKE) --no-print-directory test BUILD=build-sanitize CFLAGS='$(SANITIZE_CFLAGS)'

# make passes SEED and SEEDS from its command line to the simulators' environment.
sim: $(SIMULATORS:=.run)

fuzz:
	@scripts/install-deps build fuzz
	$(MAKE) $(PARALLEL) run-fuzzers BUILD=build-fuzz CC=clang CFLAGS='$(SANITIZE_CFLAGS) -fsanitize=fuzzer-no-link'

run-fuzzers: $(filter %$(FUZZER).run,$(FUZZERS:=.run))

lint:
	@scripts/install-deps build lint
	$(MAKE) --no-print-directory compile_commands.json
	JOBS=$(JOBS) scripts/lint $(FILES)

format:
	clang-format -i $(C_FILES)

compile_commands.json: FORCE
	@printf '{"directory": "$(CURDIR)", "file": "%s", "command": "cc $(BASE_CFLAGS) -c %s"},\n' \
		$(foreach source,$(C_SOURCES),$(source) $(source)) | sed '1s/^/[/; $$s/,$$/]/' >$@

demo:
	@scripts/install-deps build
	$(MAKE) $(PARALLEL) all
	WARREN_BUILD=$(BUILD) scripts/demo

bench:
	@scripts/install-deps build
	$(MAKE) $(PARALLEL) all
	WARREN_BUILD=$(BUILD) scripts/bench $(BENCH_FLAGS)

install: all
install uninstall:
	WARREN_BUILD=$(BUILD) DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' scripts/install $@

deb: all
	@scripts/install-deps package
	WARREN_BUILD=$(BUILD) scripts/deb '$(or $(DESTDIR),$(BUILD))'

clean:
	rm -rf $(BUILD) build-sanitize build-fuzz compile_commands.json

-include $(C_SOURCES:%.c=$(BUILD)/%.d)
