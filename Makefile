BUILD ?= build
CFLAGS ?= -O2 -g
PACKAGES := libevent_core openssl sqlite3 jansson libpcre2-8 libxxhash
WARNINGS := -Wall -Wextra -Wshadow -Wconversion
ALL_CFLAGS := -std=c11 -D_GNU_SOURCE -I. -pthread $(WARNINGS) $(shell pkg-config --cflags $(PACKAGES)) $(CFLAGS)
LIBS := $(shell pkg-config --libs $(PACKAGES)) -lm

# Each folder in broker/programs/ is one program. Everything else is the library.
SOURCES := $(wildcard common/*.c mnesia-lite/*.c cluster/*.c broker/*/*.c)
PROGRAMS := $(notdir $(wildcard broker/programs/*))
CHECKS := $(patsubst %.c,$(BUILD)/%,$(shell find tests -name 'test_*.c'))
SUPPORT := $(wildcard tests/support/*.c)
objects = $(patsubst %.c,$(BUILD)/%.o,$(1))

.PHONY: all check format
.SECONDARY:
.SECONDEXPANSION:
all: $(BUILD)/libwarren.a $(addprefix $(BUILD)/,$(PROGRAMS))

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/libwarren.a: $(call objects,$(SOURCES))
$(BUILD)/libsupport.a: $(call objects,$(SUPPORT))
$(BUILD)/%.a:
	rm -f $@ && $(AR) rcs $@ $^

$(addprefix $(BUILD)/,$(PROGRAMS)): $(BUILD)/%: $$(call objects,$$(wildcard broker/programs/$$*/*.c)) $(BUILD)/libwarren.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(CHECKS): %: %.o $(BUILD)/libsupport.a $(BUILD)/libwarren.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) $(shell pkg-config --libs check)

check: $(CHECKS)
	@set -e; for test in $^; do $$test; done

format:
	clang-format -i $$(git ls-files -co --exclude-standard '*.c' '*.h')

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
