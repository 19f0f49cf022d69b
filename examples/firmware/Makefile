# make run MODEL=model.tflite CORE=m55
#
# Builds $(OUT)/firmware.elf, and runs it under QEMU in that folder, where it reads input_0.bin, ...
# and writes output_0.bin, ... Each of these is a tensor's raw bytes. INPUTS names files to copy there.
# With CALIBRATION=table.json a float model is quantized, and takes and gives integers.
# With FLASH_BYTES=256K RAM_BYTES=64K it links only if it fits a chip of that size.

MODEL = ../../testdata/shapes/model.onnx
CORE = m4
OUT = out/$(CORE)
OPTIONS =
CALIBRATION =
INPUTS =
FLASH_BYTES = $(call board,4)
RAM_BYTES = $(call board,6)
QEMU_OPTIONS =
INGOT = ../../build/ingot
LOADER = ../../build/loader/ingot.c
LOADER_INCLUDE = ../../loader/include

# For each core: QEMU's board, where it has its vectors, and the place and size of its flash and RAM.
m0plus  = mps2-an385 0x00000000 0x00000000 4M 0x20000000 4M
m3      = mps2-an385 0x00000000 0x00000000 4M 0x20000000 4M
m4      = mps2-an386 0x00000000 0x00000000 4M 0x20000000 4M
m7      = mps2-an500 0x00000000 0x00000000 4M 0x20000000 4M
m33     = mps2-an505 0x10000000 0x10000000 4M 0x38000000 4M
m55     = mps3-an547 0x00000000 0x28000000 8M 0x21000000 4M
m85     = $(m55)
rv32imc = virt       0x80000000 0x80000000 4M 0x80400000 4M
cores = m0plus m3 m4 m7 m33 m55 m85 rv32imc
board = $(if $(filter $(CORE),$(cores)),$(word $1,$($(CORE))),$(error CORE is one of $(cores)))

ifeq ($(CORE),rv32imc)
TARGET_PROFILE ?= cpu:rv32imc
CORE_FILE = riscv
CC = clang-22 --target=riscv32-none-elf -march=rv32imc_zicsr
QEMU = qemu-system-riscv32 -bios none -cpu lowrisc-ibex
else
TARGET_PROFILE ?= cpu:cortex-$(CORE)
CORE_FILE = cortex_m
CC = clang-22 --target=arm-none-eabi -mcpu=cortex-$(CORE) -mfloat-abi=softfp
QEMU = qemu-system-arm
endif
CFLAGS = -std=c99 -Os -Wall -Wextra -ffreestanding -ffunction-sections -fomit-frame-pointer \
  -fstack-usage -I$(LOADER_INCLUDE) -I$(OUT)
LD = ld.lld-22

# A count that `ingot inspect` states.
count = $(shell $(INGOT) inspect $(OUT)/model.bundle --json | sed -n 's/.*"$1": \([0-9]*\).*/\1/p')

$(OUT)/firmware.elf: $(addprefix $(OUT)/,main.o board.o $(CORE_FILE).o model.o ingot.o) always
	$(LD) --gc-sections --defsym=KERNEL_STACK=$(call count,stack_bytes) \
	  --defsym=VECTORS=$(call board,2) --defsym=FLASH=$(call board,3) --defsym=RAM=$(call board,5) \
	  --defsym=FLASH_BYTES=$(FLASH_BYTES) --defsym=RAM_BYTES=$(RAM_BYTES) \
	  -T firmware.ld $(filter %.o,$^) -o $@

run: $(OUT)/firmware.elf
	n=0; for file in $(INPUTS); do cp "$$file" $(OUT)/input_$$n.bin || exit; n=$$((n + 1)); done
	cd $(OUT) && $(QEMU) -M $(call board,1) -display none -semihosting -icount shift=0 \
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

$(OUT)/board.o $(OUT)/$(CORE_FILE).o: $(OUT)/%.o: %.c board.h core.h | $(OUT)/model.bundle
	$(CC) $(CFLAGS) -c $< -o $@

$(OUT)/ingot.o: $(LOADER) | $(OUT)/model.bundle
	$(CC) $(CFLAGS) -DINGOT_CORE_ONLY -DINGOT_BRIEF_ERRORS -c $< -o $@

.PHONY: run always
