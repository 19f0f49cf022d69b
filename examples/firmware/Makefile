# make run MODEL=model.tflite CORE=m55
#
# Builds $(OUT)/firmware.elf, and runs it under QEMU in that folder, where it reads input_0.bin, ...
# and writes output_0.bin, ... Each of these is a tensor's raw bytes. INPUTS names files to copy there.
# With CALIBRATION=table.json a float model is quantized, and takes and gives integers.

MODEL = ../../testdata/shapes/model.onnx
CORE = m4
OUT = out/$(CORE)
OPTIONS =
CALIBRATION =
INPUTS =
TARGET_PROFILE ?= cpu:cortex-$(CORE)
QEMU_OPTIONS =
INGOT = ../../build/ingot
LOADER = ../../build/loader/ingot.c
LOADER_INCLUDE = ../../loader/include

# For each core: QEMU's board, and where it has its vectors, its flash and its RAM.
m0plus = mps2-an385 0x00000000 0x00000040 0x20000000
m3     = mps2-an385 0x00000000 0x00000040 0x20000000
m4     = mps2-an386 0x00000000 0x00000040 0x20000000
m7     = mps2-an500 0x00000000 0x00000040 0x20000000
m33    = mps2-an505 0x10000000 0x10000040 0x38000000
m55    = mps3-an547 0x00000000 0x28000000 0x21000000
board = $(or $(word $1,$($(CORE))),$(error CORE is one of m0plus, m3, m4, m7, m33 and m55))

CC = clang-22 --target=arm-none-eabi -mcpu=cortex-$(CORE)
CFLAGS = -mfloat-abi=softfp -std=c99 -Os -Wall -Wextra -ffreestanding -ffunction-sections \
  -fomit-frame-pointer -fstack-usage -I$(LOADER_INCLUDE) -I$(OUT)
LD = ld.lld-22

# A count that `ingot inspect` states.
count = $(shell $(INGOT) inspect $(OUT)/model.bundle --json | sed -n 's/.*"$1": \([0-9]*\).*/\1/p')

$(OUT)/firmware.elf: firmware.ld $(addprefix $(OUT)/,main.o board.o model.o ingot.o)
	$(LD) --gc-sections -T $^ -o $@ --defsym=KERNEL_STACK=$(call count,stack_bytes) \
	  --defsym=VECTORS=$(call board,2) --defsym=FLASH=$(call board,3) --defsym=RAM=$(call board,4)

run: $(OUT)/firmware.elf
	n=0; for file in $(INPUTS); do cp "$$file" $(OUT)/input_$$n.bin || exit; n=$$((n + 1)); done
	cd $(OUT) && qemu-system-arm -M $(call board,1) -display none -semihosting -icount shift=0 \
	  $(QEMU_OPTIONS) -kernel firmware.elf

# The copy is replaced only by other bytes, so MODEL and OPTIONS may change between builds.
$(OUT)/model.bundle: always
	mkdir -p $(OUT)
	$(INGOT) compile "$(MODEL)" --target "$(TARGET_PROFILE)" --io-in-arena --strip $(OPTIONS) \
	  $(if $(CALIBRATION),--precision int8 --calibration "$(CALIBRATION)" --integer-io) -o $@.new
	cmp -s $@.new $@ && rm $@.new || mv $@.new $@

$(OUT)/model.c: $(OUT)/model.bundle
	$(INGOT) embed $< --name model_bundle -o $@

$(OUT)/model.o: $(OUT)/model.c
	$(CC) $(CFLAGS) -c $< -o $@

$(OUT)/main.o: main.c board.h $(OUT)/model.c
	$(CC) $(CFLAGS) -DCONTEXT_BYTES=$(call count,context_bytes) -c $< -o $@

$(OUT)/board.o: board.c board.h | $(OUT)/model.bundle
	$(CC) $(CFLAGS) -c $< -o $@

$(OUT)/ingot.o: $(LOADER) | $(OUT)/model.bundle
	$(CC) $(CFLAGS) -DINGOT_CORE_ONLY -DINGOT_BRIEF_ERRORS -c $< -o $@

.PHONY: run always
