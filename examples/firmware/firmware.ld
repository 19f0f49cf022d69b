/* The Makefile defines VECTORS, FLASH, FLASH_BYTES, RAM and RAM_BYTES, and KERNEL_STACK as
 * `ingot inspect` states it. */
ENTRY(reset)

OTHER_STACK = 1536; /* for the loader, this program and an interrupt */

MEMORY {
  flash : ORIGIN = FLASH, LENGTH = FLASH_BYTES
  ram : ORIGIN = RAM, LENGTH = RAM_BYTES
  boot : ORIGIN = VECTORS, LENGTH = 64 /* at the start of the flash, or in a memory of its own */
}

SECTIONS {
  .vectors : { KEEP(*(.vectors)) } > boot
  .flash FLASH + (VECTORS == FLASH ? LENGTH(boot) : 0) : {
    *(.text .text.* .rodata .rodata.* .srodata .srodata.*)
  } > flash

  /* The stack comes first, so that it cannot overflow into anything else. */
  .stack (NOLOAD) : {
    stack_limit = .;
    . = ALIGN(. + KERNEL_STACK + OTHER_STACK, 64);
    stack_top = .;
  } > ram
  .bss (NOLOAD) : {
    zeroed_start = .;
    *(SORT_BY_ALIGNMENT(.bss*) SORT_BY_ALIGNMENT(.sbss*))
    . = ALIGN(4);
    zeroed_end = .;
  } > ram

  /* There is no initialised data to copy, and nothing unwinds. */
  /DISCARD/ : { *(.data .data.* .sdata .sdata.* .eh_frame .ARM.exidx*) }
}
