# Builds the fuzzer; run.sh calls this from the repository's root. Only the parsers are instrumented,
# since the kernels would take minutes. Whatever else they call comes from the ordinary build.
CLANG ?= clang-14
OUT ?= build-fuzz
PACKAGES := libzmq libcurl libcrypto yaml-0.1 jansson oniguruma libutf8proc libxxhash zlib
FOLDERS := base protocol engines/text engines/store engines/data engines/models/families \
           actors/config actors/rewards
FILES := architecture|heads|peft|settings|state|progress|rollout_file|run_record
SOURCES := $(sort $(shell find $(FOLDERS) -name '*.c') \
                  $(shell find engines actors/scheduler -name '*.c' | grep -E '/($(FILES))\.c$$'))
TARGETS := $(filter-out %/test_corpus.c,$(wildcard tests/fuzz/*.c tests/fuzz/libfuzzer/*.c))
SANITIZE := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
COVERAGE := -fsanitize=fuzzer-no-link
FLAGS := -std=c11 -O1 -gline-tables-only -fno-omit-frame-pointer -ffunction-sections -I. \
         -D_GNU_SOURCE -DTROUPE_VERSION='"fuzz"' $(shell pkg-config --cflags $(PACKAGES))

$(OUT)/fuzzer: $(TARGETS:%.c=$(OUT)/%.o) $(OUT)/parsers.a build/libtroupe_core.a
	$(CLANG) $(SANITIZE) -fsanitize=fuzzer -Wl,--gc-sections -o $@ $^ \
	    $(shell pkg-config --libs $(PACKAGES)) -lmsgpackc -lcsv -l:libgomp.so.1 -lm -ldl

$(OUT)/parsers.a: $(SOURCES:%.c=$(OUT)/%.o)
	rm -f $@ && ar rcsT $@ $^

$(OUT)/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(FLAGS) $(SANITIZE) $(COVERAGE) -MMD -MP -c -o $@ $<

# Coverage of the mutator would count as the parser's.
$(OUT)/tests/fuzz/libfuzzer/%.o: COVERAGE :=
# A config compares each key's name with all others, and tracing that would take most of the time.
$(OUT)/actors/config/%.o: COVERAGE += -fno-sanitize-coverage=trace-cmp -Dstring_is=untraced_string_is

-include $(patsubst %.c,$(OUT)/%.d,$(SOURCES) $(TARGETS))
