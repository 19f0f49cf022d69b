/* The Makefile defines VECTORS, FLASH and RAM, and KERNEL_STACK as `ingot inspect` states it. */
ENTRY(reset)

OTHER_STACK = 1536; /* for the loader, this program and an interrupt */

SECTIONS {
  .vectors VECTORS : { KEEP(*(.vectors)) }
  .flash FLASH : { *(.text .text.* .rodata .rodata.*) }

  /* The stack comes first, so that it cannot overflow into anything else. */
  .stack RAM (NOLOAD) : {
    stack_limit = .;
    . = ALIGN(. + KERNEL_STACK + OTHER_STACK, 64);
    stack_top = .;
  }
  .bss (NOLOAD) : {
    zeroed_start = .;
    *(SORT_BY_ALIGNMENT(.bss*))
    . = ALIGN(4);
    zeroed_end = .;
  }

  /* There is no initialised data to copy, and nothing unwinds. */
  /DISCARD/ : { *(.data .data.* .ARM.exidx*) }
}
